// Wraps a recording with the look-ups that the panels need. recording.py makes the recording.

import { quoted, visible } from "./format.js";
import { openTensor } from "./tensor.js";

const MOST_REMEMBERED = 12000;

export class Run {
  constructor(recording) {
    Object.assign(this, recording);
    for (const table of ["boxes", "tensors", "ranked"])
      this[table] = new Map(Object.entries(recording[table]));
    this.steps = this.ids.length - this.prompt;
    this.remembered = new Map();
  }

  /** Returns `make()`, cached under the key `parts`. */
  remember(parts, make) {
    const key = parts.join("|");
    if (this.remembered.size > MOST_REMEMBERED) this.remembered.clear();
    if (!this.remembered.has(key)) this.remembered.set(key, make());
    return this.remembered.get(key);
  }

  word(id) {
    return visible(this.names[id]);
  }

  token(position) {
    return this.word(this.ids[position]);
  }

  /** Returns a token in quotes, with its position if the text has that token more than once. */
  mention(position) {
    const id = this.ids[position];
    const repeated = this.ids.indexOf(id) !== this.ids.lastIndexOf(id);
    return quoted(this.token(position)) + (repeated ? `\u00a0at\u00a0${position}` : "");
  }

  /** Returns the tensor at a path, or undefined if the page does not hold it. */
  tensor(path) {
    const layout = this.tensors.get(this.boxes.get(path)?.box);
    return layout && openTensor(layout, this.buffers[layout.buffer]);
  }

  layerOf(path) {
    return this.boxes.get(path)?.layer ?? null;
  }

  /** Returns the path of the same box in another layer, if that layer has one. */
  moved(path, layer) {
    const home = this.layerOf(path);
    if (home === null) return path;
    const there = this.layers[layer] + path.slice(this.layers[home].length);
    return this.boxes.has(there) ? there : this.layers[layer];
  }

  /** Returns the item whose path is nearest to the selection. */
  nearest(items, pathOf, { path, layer }) {
    const scope = (item) => pathOf(item).replace(/\.?[^.]*$/, "");
    return (
      items.findLast((item) => path && within(path, scope(item))) ??
      items.find((item) => this.layerOf(pathOf(item)) === layer) ??
      items[0]
    );
  }

  site(selection) {
    return this.nearest(this.sites, (site) => site.mix, selection);
  }

  route(selection) {
    return this.nearest(this.routes, (path) => path, selection);
  }

  /** Returns "Layer 3" for the only box of its kind in that layer, or else the path of the box's group. */
  place(path, among) {
    const layer = this.layerOf(path);
    const alone = among.filter((other) => this.layerOf(other) === layer).length === 1;
    return layer !== null && alone ? `Layer ${layer}` : path.replace(/\.[^.]*$/, "");
  }

  siteName(site) {
    return this.remember(["site", site.mix], () =>
      this.place(
        site.mix,
        this.sites.map((each) => each.mix),
      ),
    );
  }

  /** The plane of a box's tensor that belongs to the selection. Query heads may share a KV head. */
  plane(path, selection) {
    const { axes } = this.boxes.get(path);
    if (axes.length < 3) return 0;
    if (axes[0][0] === "tokens") return Math.min(selection.slot, axes[1][1] - 1);
    const heads = this.site(selection)?.heads ?? axes[0][1];
    return Math.min(axes[0][1] - 1, Math.floor((selection.head * axes[0][1]) / heads));
  }
}

export function within(path, group) {
  return path === group || path.startsWith(`${group}.`);
}
