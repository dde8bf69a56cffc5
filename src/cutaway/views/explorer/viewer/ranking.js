// Ranks the heads by how much attention they give from one chosen token to another.

import { best, h, range } from "./dom.js";
import { percent } from "./format.js";
import { kindOf } from "./run.js";
import { pin } from "./state.js";
import { isSeen } from "./weights.js";

const SHOWN = 5;

/** Returns every head of some sites, heaviest first, each with the one of `keys` that the query weights most. */
export function rankedHeads(run, sites, query, keys) {
  const looks = sites.flatMap((site) => {
    const weights = run.tensor(site.weights);
    const seen = weights ? keys.filter((key) => isSeen(site, query, key)) : [];
    return range(seen.length && site.heads).map((head) => {
      const key = best(seen, (other) => weights.at(head, query, other));
      return { site, head, key, weight: weights.at(head, query, key) };
    });
  });
  return looks.sort((a, b) => b.weight - a.weight);
}

function tokenChoice(name, tokens, chosen, choose, none) {
  const options = range(tokens.count).map((at) =>
    h("option", { value: String(at) }, `${at} ${tokens.word(at)}`),
  );
  const onchange = ({ target }) => pin(choose(target.value ? Number(target.value) : null));
  return h(
    "select",
    { "aria-label": name, value: String(chosen ?? ""), onchange },
    none && h("option", { value: "" }, none),
    options,
  );
}

/** Chooses the query and the key. */
export function pairChoice({ pinned: { queries, keys, key } }) {
  return h(
    "span",
    { class: "group" },
    "From",
    tokenChoice("From token", queries, queries.chosen, (token) => queries.select(token)),
    "to",
    tokenChoice("To token", keys, key, (other) => ({ key: other }), "any other"),
  );
}

/** It follows what is pinned, so that hovering cannot move a head from under the pointer. */
export function ranking({ run, pinned }) {
  const { site, queries, keys, key } = pinned;
  // Many heads rest on a token itself or on the first, which would crowd out the others.
  const others = range(keys.count).filter((other) => site.cross || (other > 0 && other !== queries.chosen));
  const sites = run.sitesOf(kindOf(site));
  const ranked = run.remember(["ranked", kindOf(site), queries.chosen, key, keys.count], () =>
    rankedHeads(run, sites, queries.chosen, key === null ? others : [key]).slice(0, SHOWN),
  );
  const heads = ranked.map((look) => {
    const selection = { path: look.site.weights, head: look.head, key: look.key };
    const attributes = {
      type: "button",
      title: `${run.siteName(look.site)}, head ${look.head}`,
      "data-ranked": `${look.site.weights}[${look.head}]`,
      point: () => selection,
      pick: () => ({ ...selection, view: "head" }),
    };
    const layer = run.layerOf(look.site.mix);
    const name = layer === null ? look.head : `${run.number(layer)}.${look.head}`;
    const word = key === null && [h("bdi", null, keys.word(look.key)), " "];
    return h(
      "button",
      attributes,
      h("b", null, name),
      " ",
      word,
      h("span", { class: "muted" }, percent(look.weight)),
    );
  });
  const hidden = key !== null && !sites.some((one) => isSeen(one, queries.chosen, key));
  return h(
    "div",
    { class: "ranking", role: "group", "aria-label": "Ranked heads" },
    heads.length > 0 && h("span", { class: "muted", title: "As layer.head" }, "Top heads"),
    heads,
    hidden && h("span", { class: "muted" }, "The mask hides that token from every head."),
  );
}
