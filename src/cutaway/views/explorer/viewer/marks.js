// The SVG elements ("marks") from which figures are drawn. They all have explicit colours, so that a saved
// figure needs no style sheet. `c` is the context that every panel is given: the run, the selection with the
// hover (`at`) and without it (`pinned`), and the theme.

import { css, paint } from "./colours.js";
import { clamp, h, range } from "./dom.js";
import { embedded } from "./embedded.js";
import { figure } from "./format.js";

export const SMALL = 12; // the least size of any text
const MOST_WIDTHS = 50000;

const ruler = document.createElement("canvas").getContext("2d");
const widths = new Map();

export function textWidth(text, size = SMALL, bold = false) {
  const font = `${bold ? "bold " : ""}${size}px `;
  if (!widths.has(font + text)) {
    if (widths.size > MOST_WIDTHS) widths.clear();
    ruler.font = font + embedded.style.sans;
    widths.set(font + text, ruler.measureText(text).width);
  }
  return widths.get(font + text);
}

function shortened(text, room, size, bold) {
  if (textWidth(text, size, bold) <= room) return text;
  const letters = [...text].slice(0, room / 3);
  while (letters.length > 1 && textWidth(`${letters.join("")}…`, size, bold) > room) letters.pop();
  return `${letters.join("")}…`;
}

/** Draws text whose vertical middle is at `y`. The signs for spaces are styled apart from the letters. */
export function label(c, text, x, y, { size = SMALL, bold, anchor, fill, muted, room, turn, ...more } = {}) {
  const written = room ? shortened(String(text), room, size, bold) : String(text);
  const attributes = {
    x,
    y: y + 0.35 * size,
    fill: fill ?? (muted ? c.theme.muted : c.theme.ink),
    "font-size": size,
    "font-weight": bold && "bold",
    "text-anchor": anchor,
    transform: turn && `rotate(${turn} ${x} ${y})`,
    ...more,
  };
  const pieces = written.split(/(·+)/);
  return h(
    "text",
    attributes,
    pieces.map((piece, index) =>
      index % 2 ? h("tspan", { "fill-opacity": 0.7, "font-weight": "bold" }, piece) : piece,
    ),
  );
}

export function heading(c, text, x, y, room) {
  return label(c, text, x, y, { size: 13, bold: true, room });
}

export function box(x, y, width, height, fill, more = {}) {
  return h("rect", { x, y, width: Math.max(0, width) || 0, height: Math.max(0, height) || 0, fill, ...more });
}

export function outline(x, y, width, height, stroke, weight = 1.5, more = {}) {
  return box(x, y, width, height, "none", {
    stroke,
    "stroke-width": weight,
    "pointer-events": "none",
    ...more,
  });
}

export function rule(c, x, y, across, down = 0) {
  return h("path", { d: `M${x} ${y}l${across} ${down}`, stroke: c.theme.faint });
}

export function shifted(x, y, ...marks) {
  return h("g", { transform: `translate(${x} ${y})` }, marks);
}

/** Wraps marks in an SVG element. Cells that are not finite, such as masked scores, appear hatched. */
export function drawing(c, name, width, height, marks, more = {}) {
  const stripes = h(
    "pattern",
    {
      id: `hatch-${name}`,
      width: 5,
      height: 5,
      patternUnits: "userSpaceOnUse",
      patternTransform: "rotate(45)",
    },
    box(0, 0, 1.2, 5, c.theme.faint),
  );
  const size = { width, height, viewBox: `0 0 ${width} ${height}` };
  const attributes = { ...size, "font-family": embedded.style.sans, "data-figure": name, ...more };
  return h("svg", attributes, h("defs", null, stripes), marks);
}

/**
 * Draws a matrix as an image. `matrix` has `rows`, `columns`, `at`, and a `key` that changes whenever its
 * values do.
 */
export function raster(c, matrix, scale, x, y, width, height) {
  const parts = [matrix.key, matrix.rows, matrix.columns, scale.key, width, height];
  return h("image", {
    ...{ x, y, width, height, preserveAspectRatio: "none" },
    href: c.run.remember(parts, () => paint(matrix, scale, height, width)),
    "image-rendering": "optimizeSpeed",
    style: "image-rendering:pixelated",
  });
}

/** A raster that can be pointed at. `cursor` is the selected [row, column], and `choose` selects one. */
export function heatmap(c, matrix, scale, { x, y, width, height, cursor: [row, column], choose, name }) {
  const [high, wide] = [height / matrix.rows, width / matrix.columns];
  const point = (event) => {
    const area = event.target.getBoundingClientRect();
    const index = (share, count) => clamp(Math.floor(share * count), 0, count - 1);
    return choose(
      index((event.clientY - area.top) / area.height, matrix.rows),
      index((event.clientX - area.left) / area.width, matrix.columns),
    );
  };
  const across = high >= 9 ? range(matrix.rows - 1, 1).map((at) => `M${x} ${y + at * high}h${width}`) : [];
  const down = wide >= 9 ? range(matrix.columns - 1, 1).map((at) => `M${x + at * wide} ${y}v${height}`) : [];
  const gap = wide < 4 ? 3 : 1;
  const marked = column !== null && column >= 0 && column < matrix.columns;
  return h(
    "g",
    null,
    box(x, y, width, height, "url(#hatch-stage)"),
    raster(c, matrix, scale, x, y, width, height),
    h("path", { d: [...across, ...down].join(""), stroke: c.theme.paper }),
    box(x, y, width, height, "none", { "pointer-events": "all", class: "cells", "data-cells": name, point }),
    row !== null && outline(x - 0.5, y + row * high, width + 1, high, c.theme.ink, 1.2),
    row !== null &&
      marked &&
      outline(x + column * wide - gap, y + row * high - 1, wide + 2 * gap, high + 2, c.theme.ink, 1.8),
  );
}

/** Returns the width that the tokens' labels need, in pixels. */
export function tokenRoom(c) {
  const widest = () =>
    Math.max(
      ...[...c.run.ids, ...c.run.sourceIds, ...(c.run.writtenIds ?? [])].map((id) =>
        textWidth(c.run.word(id), SMALL, true),
      ),
    );
  return Math.ceil(Math.min(clamp(c.width / 4, 90, 130), c.run.remember(["widest"], widest)));
}

/** Returns the width of a gutter that holds these names of rows. */
export function nameRoom(c, names) {
  return Math.ceil(
    Math.min(0.45 * c.width, 10 + Math.max(32, ...names.map((name) => textWidth(name, SMALL, true)))),
  );
}

/**
 * Labels the rows, from `y` down, with their tokens. If labels would overlap, it draws only the selected one
 * and a few others.
 */
export function rowTokens(c, x, y, pitch, room, tokens = c.at.tokens) {
  return spaced(tokens.count, pitch, tokens.chosen).map((row) => {
    const style = { anchor: "end", room, bold: row === tokens.chosen, muted: row !== tokens.chosen };
    return label(c, tokens.word(row), x, y + (row + 0.5) * pitch, style);
  });
}

/** Labels the columns with the selected attention's keys, turned upwards. The first column is that of the token `first`. */
export function columnTokens(c, x, y, pitch, room, first = 0) {
  const chosen = c.at.key === null ? null : c.at.key - first;
  return spaced(c.at.keys.count - first, pitch, chosen).map((column) => {
    const style = { turn: -90, room, bold: column === chosen, muted: column !== chosen };
    return label(c, c.at.keys.word(first + column), x + (column + 0.5) * pitch, y, style);
  });
}

/** Returns the indices to label, so that labels of this `size` do not overlap and the `chosen` one is there. */
export function spaced(count, pitch, chosen, size = 11) {
  const every = Math.ceil(size / pitch);
  const clear = (index) => chosen === null || Math.abs(index - chosen) >= every;
  return range(count).filter(
    (index) => index === chosen || (index % (every > 2 ? 2 * every : every) === 0 && clear(index)),
  );
}

/** Draws a colour scale's legend. With `clipped`, its ends show the colours of values beyond the scale. */
export function colourBar(c, scale, x, y, width, { clipped = false, write = figure, open = false } = {}) {
  const span = scale.high - scale.low;
  const ramp = {
    key: "ramp",
    rows: 1,
    columns: 128,
    at: (_, step) => scale.low + (span * (step + 0.5)) / 128,
  };
  const tip = (at, reach, value) =>
    h("path", { d: `M${at} ${y}l${reach} 4l${-reach} 4z`, fill: css(scale.colour(value)) });
  return [
    raster(c, ramp, scale, x, y, width, 8),
    clipped && [tip(x - 1, -9, 2 * scale.low), tip(x + width + 1, 9, 2 * scale.high)],
    label(c, write(scale.low), x, y + 19, { muted: true }),
    scale.low < 0 && width >= 100 && label(c, "0", x + width / 2, y + 19, { muted: true, anchor: "middle" }),
    label(c, `${open ? "≥ " : ""}${write(scale.high)}`, x + width, y + 19, { muted: true, anchor: "end" }),
  ];
}

/** Draws a name, a thin bar and a number. `share` is the fraction of the bar that is filled. */
export function barRow(c, { name, share, value, colour, bold, muted }, y, width, room) {
  const [start, length] = [room + 8, width - room - 62];
  return [
    label(c, name, room, y, { size: 13, anchor: "end", room, bold, muted, class: "name" }),
    box(start, y - 3.5, length, 7, c.theme.ground, { rx: 2 }),
    box(start, y - 3.5, Math.max(share > 0 ? 1 : 0, length * share), 7, colour, { rx: 2, class: "bar" }),
    label(c, value, width, y, { size: 13, anchor: "end", bold, muted, class: "value" }),
  ];
}
