// Wraps a recording with the look-ups that the panels need. recording.py makes the recording.

import { best } from "./dom.js";
import { visible } from "./format.js";
import { openTensor } from "./tensor.js";

const MOST_REMEMBERED = 12000;

export class Run {
  constructor(recording) {
    Object.assign(this, recording);
    for (const table of ["boxes", "tensors", "ranked", "mixtures"])
      this[table] = new Map(Object.entries(recording[table]));
    this.routes = [...this.mixtures.keys()];
    this.steps = this.ids.length - this.prompt;
    this.paired = this.sourceIds.length > 0; // an encoder-decoder, whose `ids` are its target's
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

  /** The token that an encoder-decoder writes at each position. After a given target, it is the likeliest. */
  get writtenIds() {
    if (!this.paired || this.head !== "next-token") return null;
    return [...this.ids.slice(1), ...(this.steps ? [] : [this.predictions.rows.at(-1).ids[0]])];
  }

  /** Returns the tensor at a path, or undefined if the page does not hold it. */
  tensor(path) {
    const layout = this.tensors.get(this.boxes.get(path)?.box);
    return layout && openTensor(layout, this.buffers[layout.buffer]);
  }

  layerOf(path) {
    return this.boxes.get(path)?.layer ?? null;
  }

  /** A layer is an index of `layers`, where an encoder's come first. Its number counts within its own stack. */
  number(layer) {
    return layer < this.encoderLayers ? layer : layer - this.encoderLayers;
  }

  layerName(layer) {
    const stack = layer < this.encoderLayers ? "Encoder" : "Decoder";
    return `${this.paired ? stack : "Layer"} ${this.number(layer)}`;
  }

  /** Returns the layer of the encoder, or else of the decoder, whose number is nearest to that of `layer`. */
  counterpart(layer, inEncoder) {
    const [first, end] = inEncoder ? [0, this.encoderLayers] : [this.encoderLayers, this.layers.length];
    return Math.min(first + this.number(layer), end - 1);
  }

  /** The numbers of the layers that the page holds whole, as `--layers` takes them. */
  get keptNumbers() {
    return [...new Set(this.keptLayers.map((layer) => this.number(layer)))].sort((a, b) => a - b);
  }

  /** The layer that a page opens at. */
  get firstLayer() {
    return this.keptLayers.find((layer) => layer >= this.encoderLayers) ?? this.keptLayers[0] ?? 0;
  }

  /** Returns the path of the same box in another layer, or else that of the nearest group around it. */
  moved(path, layer) {
    const home = this.layerOf(path);
    if (home === null) return path;
    let there = this.layers[layer] + path.slice(this.layers[home].length);
    while (!this.boxes.has(there)) there = there.slice(0, there.lastIndexOf("."));
    return there;
  }

  /** Returns the item whose path is nearest to the selection. */
  nearest(items, pathOf, { path, layer }) {
    const scope = (item) => pathOf(item).replace(/\.?[^.]*$/, "");
    return (
      items.findLast((item) => path && within(path, scope(item))) ??
      best(items, (item) => -Math.abs((this.layerOf(pathOf(item)) ?? Infinity) - layer))
    );
  }

  site(selection) {
    // With no box chosen, a decoder's layer shows its cross-attention.
    const cross =
      !selection.path && this.sites.find((site) => site.cross && this.layerOf(site.mix) === selection.layer);
    return cross || this.nearest(this.sites, (site) => site.mix, selection);
  }

  sitesOf(kind) {
    return this.sites.filter((site) => kindOf(site) === kind);
  }

  /** Returns the attention of a kind that is nearest to a layer. */
  siteOf(kind, layer) {
    return this.nearest(this.sitesOf(kind), (site) => site.mix, {
      layer: this.counterpart(layer, kind === "Encoder"),
    });
  }

  route(selection) {
    return this.nearest(this.routes, (path) => path, selection);
  }

  /** Returns "Layer 3" for the only box of its kind in that layer, or else the path of the box's group. */
  place(path, among, name = (layer) => this.layerName(layer)) {
    const layer = this.layerOf(path);
    const alone = among.filter((other) => this.layerOf(other) === layer).length === 1;
    return layer !== null && alone ? name(layer) : path.replace(/\.[^.]*$/, "");
  }

  siteName(site) {
    return this.remember(["site", site.mix], () =>
      this.place(
        site.mix,
        this.sitesOf(kindOf(site)).map((each) => each.mix),
        (layer) => (site.cross ? `Cross-attention ${this.number(layer)}` : this.layerName(layer)),
      ),
    );
  }

  /** The plane of a box's tensor that belongs to the selection. Query heads may share a KV head. */
  plane(path, selection) {
    const { axes } = this.boxes.get(path);
    if (axes.length < 3) return 0;
    if (axes[0][1] === null) return Math.min(selection.slot, axes[1][1] - 1);
    const heads = this.site({ ...selection, path })?.heads ?? axes[0][1];
    return Math.min(axes[0][1] - 1, Math.floor((selection.head * axes[0][1]) / heads));
  }
}

/** Returns which of an encoder-decoder's three attentions a site is. In any other model, all are of one kind. */
export function kindOf(site) {
  if (site.cross) return "Cross";
  return site.onSource ? "Encoder" : "Decoder";
}

export function within(path, group) {
  return path === group || path.startsWith(`${group}.`);
}
