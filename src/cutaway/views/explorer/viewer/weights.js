// Reads one head's attention matrices, for the Attention and Head views.

import { best, h, range } from "./dom.js";
import { likelihood, percent } from "./format.js";
import { keysOf, queriesOf } from "./sequence.js";
import { sees } from "./tensor.js";

export function isSeen(site, query, key) {
  return !site.mask || sees(site.mask, query, key);
}

/** How many keys are left out at the start. */
export function hiddenKeys(at) {
  return at.hideFirst && at.keys.count > 1 ? 1 : 0;
}

/** Queries × keys of one of a site's steps: "scores", "adjusted", "masked" or "weights", if it is held. */
export function headMatrix(c, site, step, head) {
  const tensor = c.run.tensor(site[step]);
  const first = hiddenKeys(c.at);
  const at = (query, column) => {
    const value = tensor.at(head, query, first + column);
    return step === "weights" && value === 0 && !isSeen(site, query, first + column) ? Number.NaN : value;
  };
  const [rows, columns] = [queriesOf(c.at, site).count, keysOf(c.at, site).count - first];
  return tensor && { key: `${site[step]} ${head} ${first}`, rows, columns, at };
}

/** The mean weight that the later tokens give to the first, over some [site, head] pairs of the selected kind. */
export function firstTokenShare(c, heads) {
  const { count } = c.at.queries;
  const start = c.at.site.cross ? 0 : 1; // no token of the target is the source's first
  let sum = 0;
  for (const [site, head] of heads) {
    const weights = c.run.tensor(site.weights);
    for (let query = start; query < count; query++) sum += weights.at(head, query, 0);
  }
  return sum / (heads.length * (count - start));
}

/** The selected key, or else the one with the most weight. */
function shownKey(c) {
  const { site, head, key, queries, keys } = c.at;
  const [weights, first] = [c.run.tensor(site.weights), hiddenKeys(c.at)];
  return key ?? best(range(keys.count - first, first), (other) => weights.at(head, queries.chosen, other));
}

export function spellWeight({ run, at }, key) {
  const weight = run.tensor(at.site.weights).at(at.head, at.queries.chosen, key);
  const natural = isSeen(at.site, at.queries.chosen, key) && !at.site.edited.includes(at.head);
  return natural ? likelihood(weight) : percent(weight);
}

/** Says what the rows and columns of a cross-attention are. */
export function alignmentCaption({ at }) {
  return at.written
    ? "A row is a token being written, and a column a token of the source. Each row has read the token above it."
    : "A row is a token that the decoder reads, and a column a token of the source.";
}

export function attentionReadout(c) {
  const { site, head, queries, keys, written } = c.at;
  const key = shownKey(c);
  const [from, to] = [queries.mention(), keys.mention(key)];
  const place = `${c.run.siteName(site)}, head ${head}: `;
  if (!isSeen(site, queries.chosen, key)) return `${place}the mask hides ${to} from ${from}`;
  const giver = queries === written ? `to write ${from}, it` : from;
  return [`${place}${giver} gives `, h("b", null, spellWeight(c, key)), ` of its attention to ${to}`];
}
