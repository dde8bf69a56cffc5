// Keeps the selection in the address's fragment, so that a reload or a link shows the same thing.
// A browser never sends a fragment to a server. The API key is never put there.

import { clamp } from "./dom.js";
import { viewsOf } from "./stage.js";
import { DEFAULTS, opening } from "./state.js";

const PACE = 150; // the least milliseconds between changes, since browsers refuse them if they come faster

// Anyone can write an address, so each reader returns undefined for what this run cannot show.
const index = (count) => (text) =>
  /^\d{1,9}$/.test(text) && Number(text) < count ? Number(text) : undefined;
const oneOf = (choices) => (text) => choices.find((choice) => String(choice) === text);
const flag = oneOf([true, false]);

function readers(run) {
  const tokens = Math.max(run.ids.length, run.sourceIds.length);
  return {
    view: oneOf(viewsOf(run).map((view) => view.id)),
    layer: index(run.layers.length),
    path: (text) => (run.boxes.has(text) ? text : undefined),
    head: index(Infinity),
    token: index(tokens),
    sourceToken: index(tokens),
    key: index(tokens),
    column: index(Infinity),
    slot: index(Infinity),
    step: index(run.steps),
    temperature: (text) => (Number(text) > 0 ? clamp(Math.round(10 * text), 1, 20) / 10 : undefined),
    measure: oneOf(["push", "heads", "length"]),
    hideFirst: flag,
    inside: flag,
    wide: flag,
  };
}

// The selected key of attention is written as "to", so that no one takes it for a secret.
const nameOf = (field) => (field === "key" ? "to" : field);

export function readAddress() {
  return new URLSearchParams(location.hash.slice(1));
}

/** Returns the whole selection that an address stands for in a run. */
export function selectionIn(address, run) {
  const selection = { ...DEFAULTS, ...opening(run) };
  for (const [field, read] of Object.entries(readers(run)))
    selection[field] = read(address.get(nameOf(field)) ?? "") ?? selection[field];
  return selection;
}

/** Returns the [name, value] pairs for whatever differs from the selection that the run opens with. */
export function selectionEntries(pinned, run) {
  const usual = { ...DEFAULTS, ...opening(run) };
  return Object.keys(readers(run))
    .filter((field) => pinned[field] !== null && pinned[field] !== usual[field])
    .map((field) => [nameOf(field), pinned[field]]);
}

let [wanted, resting] = [null, false];

export function writeAddress(entries) {
  wanted = String(new URLSearchParams(entries));
  if (!resting) flush();
}

function flush() {
  resting = wanted !== String(readAddress());
  if (!resting) return;
  try {
    history.replaceState(null, "", `#${wanted}`);
    setTimeout(flush, PACE);
  } catch {
    // A notebook's frame has no address of its own. `resting` stays set, so this is not tried again.
  }
}
