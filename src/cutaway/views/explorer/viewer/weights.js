// Reads one head's attention matrices, for the Attention and Head views.

import { best, h, range } from "./dom.js";
import { likelihood, percent } from "./format.js";

export function isSeen(site, query, key) {
  return !site.masked || (key <= query && key > query - (site.window ?? Infinity));
}

/** How many keys are left out at the start. */
export function hiddenKeys(at) {
  return at.hideFirst && at.count > 1 ? 1 : 0;
}

/** Queries × keys of one of a site's steps: "scores", "adjusted", "masked" or "weights", if it is held. */
export function headMatrix(c, site, step, head) {
  const tensor = c.run.tensor(site[step]);
  const first = hiddenKeys(c.at);
  const at = (query, column) => {
    const value = tensor.at(head, query, first + column);
    return step === "weights" && value === 0 && !isSeen(site, query, first + column) ? Number.NaN : value;
  };
  return (
    tensor && { key: `${site[step]} ${head} ${first}`, rows: c.at.count, columns: c.at.count - first, at }
  );
}

/** The mean weight that the later tokens give to the first, over some [site, head] pairs. */
export function firstTokenShare(c, heads) {
  let sum = 0;
  for (const [site, head] of heads) {
    const weights = c.run.tensor(site.weights);
    for (let query = 1; query < c.at.count; query++) sum += weights.at(head, query, 0);
  }
  return sum / (heads.length * (c.at.count - 1));
}

/** The selected key, or else the one with the most weight. */
function shownKey(c) {
  const { site, head, token, key, count } = c.at;
  const [weights, first] = [c.run.tensor(site.weights), hiddenKeys(c.at)];
  return key ?? best(range(count - first, first), (other) => weights.at(head, token, other));
}

export function spellWeight({ run, at }, key) {
  const weight = run.tensor(at.site.weights).at(at.head, at.token, key);
  const natural = isSeen(at.site, at.token, key) && !at.site.edited.includes(at.head);
  return natural ? likelihood(weight) : percent(weight);
}

export function attentionReadout(c) {
  const { site, head, token } = c.at;
  const key = shownKey(c);
  const [from, to] = [token, key].map((position) => c.run.mention(position));
  const place = `${c.run.siteName(site)}, head ${head}: `;
  if (!isSeen(site, token, key)) return `${place}the mask hides ${to} from ${from}`;
  return [`${place}${from} gives `, h("b", null, spellWeight(c, key)), ` of its attention to ${to}`];
}
