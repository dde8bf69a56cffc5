// The tokens along one axis of a figure. An encoder-decoder has two such sequences: its source and its target.

import { quoted } from "./format.js";

export class Sequence {
  /** The first `count` of `ids` are shown. `field` is where a selection holds the `chosen` position. */
  constructor(run, field, ids, count, chosen) {
    Object.assign(this, { run, field, ids, count, chosen });
  }

  word(position = this.chosen) {
    return this.run.word(this.ids[position]);
  }

  /** Returns a token in quotes, with its position if the text has that token more than once. */
  mention(position = this.chosen) {
    const id = this.ids[position];
    const repeated = this.ids.indexOf(id) !== this.ids.lastIndexOf(id);
    return quoted(this.word(position)) + (repeated ? `\u00a0at\u00a0${position}` : "");
  }

  /** Returns the change of selection that chooses a position. */
  select(position) {
    return { [this.field]: position };
  }
}

/** The tokens along an axis of this name, whose size depends on the input. */
export function sequenceOf(at, axis) {
  return axis === "source" ? at.source : at.tokens;
}

/** The tokens that a box has a row for. */
export function rowsOf(run, at, path) {
  return run.boxes.get(path)?.onSource ? at.source : at.tokens;
}

/** An attention's queries. In cross-attention each is named by the token that it writes, as in an alignment. */
export function queriesOf(at, site) {
  if (site?.onSource) return at.source;
  return (site?.cross && at.written) || at.tokens;
}

export function keysOf(at, site) {
  return site?.onSource || site?.cross ? at.source : at.tokens;
}
