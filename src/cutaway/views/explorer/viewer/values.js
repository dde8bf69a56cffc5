// The view of any box's values: the whole tensor, one token's vector, and some of its numbers.

import { choice, headChoice, notHeld } from "./choices.js";
import { css, inkOn } from "./colours.js";
import { best, clamp, h, range } from "./dom.js";
import { counted, figure, fixed, quoted, whole } from "./format.js";
import {
  barRow,
  box,
  heatmap,
  label,
  outline,
  rowTokens,
  rule,
  shifted,
  textWidth,
  tokenRoom,
} from "./marks.js";
import { facts, legend, paragraph } from "./notes.js";
import { rowsOf, sequenceOf } from "./sequence.js";
import { statistics, vectorLength } from "./tensor.js";

/** Returns the path of the selected box, or of the layer's output if no box is selected. */
export function shownPath(run, at) {
  return at.path ?? run.layers[at.layer] ?? run.hidden;
}

/** One plane of a box's tensor, as far as the model has read. Undefined if the page does not hold it. */
export function matrixOf(run, path, at) {
  const tensor = run.tensor(path);
  if (!tensor) return undefined;
  const [plane, { axes }] = [run.plane(path, at), run.boxes.get(path)];
  const [tokens, keys] = [rowsOf(run, at, path), axes.at(-1)[1] === null && sequenceOf(at, axes.at(-1)[0])];
  return {
    key: `${path} ${plane}`,
    plane,
    tokens,
    keys, // the tokens that its columns stand for, if they do
    byToken: axes.some(([, size]) => size === null),
    rows: Math.min(tensor.rows, tokens.count),
    columns: keys ? keys.count : tensor.columns,
    at: (row, column) => tensor.at(plane, row, column),
  };
}

export function valuesView(c) {
  const path = shownPath(c.run, c.at);
  const entry = c.run.boxes.get(path);
  const title =
    entry.layer === null ? entry.title : `${entry.title}, ${c.run.layerName(entry.layer).toLowerCase()}`;
  if (c.run.ranked.has(entry.box)) return { title, ...highest(c, c.run.ranked.get(entry.box)[c.at.token]) };
  const matrix = matrixOf(c.run, path, c.at);
  if (!matrix) return { title, caption: notHeld(c, "this layer's values") };

  const { tokens } = matrix;
  const row = matrix.byToken ? tokens.chosen : 0;
  const size = (column) => (Number.isFinite(matrix.at(row, column)) ? Math.abs(matrix.at(row, column)) : -1);
  const column = Math.min(c.at.column ?? best(range(matrix.columns), size), matrix.columns - 1);
  const gutter = Math.max(58, tokenRoom(c) + 8);
  const width = Math.min(c.width - gutter - 2, 64 * matrix.columns);
  const crowd = Math.max(1, matrix.columns / width);
  const stats = c.run.remember(["stats", matrix.key, matrix.rows, width], () =>
    statistics(matrix.rows, matrix.columns, matrix.at, matrix.rows * matrix.columns > 500 ? 0.01 / crowd : 0),
  );
  const scale = c.theme.diverging(stats.limit);
  const lines = Math.min(matrix.rows, c.height > 640 ? 5 : 3); // of numbers
  const pitch = clamp(
    Math.max(13 * Math.min(matrix.rows, 18), c.height - 280 - 22 * lines) / matrix.rows,
    1,
    32,
  );
  const height = Math.round(pitch * matrix.rows);
  const choose = (token, at) => (matrix.byToken ? { ...tokens.select(token), column: at } : { column: at });
  const owner = matrix.byToken ? quoted(tokens.word(row)) : "the whole text";
  const frame = { matrix, row, column, gutter, width, scale, choose };
  const table = numbers(c, frame, lines);
  const above = summary(c, stats, gutter);
  const top = above.height;
  const clipping = stats.beyond ? `${counted(stats.beyond, "value")} clipped` : "No value is clipped";
  const key = legend(c, scale, gutter + 10, top + height + 12, clipping, { clipped: stats.beyond > 0 });
  const length = matrix.keys
    ? ""
    : `, of length ${figure(vectorLength(c.run.tensor(path), matrix.plane, row))}`;
  const below = top + height + 28 + key.height;
  const name = paragraph(c, `The vector of ${owner}${length}`, 0, below, c.width, { size: 13, bold: true });
  const marks = [
    above.marks,
    matrix.byToken && h("g", null, rowTokens(c, gutter - 8, top, height / matrix.rows, gutter - 8, tokens)),
    heatmap(c, matrix, scale, {
      x: gutter,
      y: top,
      width,
      height,
      cursor: [row, column],
      choose,
      name: "values",
    }),
    key.marks,
    h("g", { "data-part": "length" }, name.marks),
    shifted(0, below + name.height - 18, profile(c, frame)),
    shifted(0, below + name.height + 90, h("g", { "data-part": "numbers" }, table.marks)),
  ];
  const sharing = crowd > 1 ? " A shared pixel shows its largest." : "";
  const of = matrix.byToken
    ? `A row for each token, of ${counted(matrix.columns, "number")}`
    : "One row of numbers";
  return {
    title,
    caption: `${of}${planeName(c, entry, matrix)}.${sharing}`,
    controls: planeChoice(c, entry),
    marks,
    height: below + name.height + 90 + table.height,
    readout: [
      `${matrix.byToken ? owner : "The whole text"}, ${columnName(c, entry, matrix, column)}: `,
      h("b", null, figure(matrix.at(row, column))),
    ],
  };
}

function columnName({ run }, { axes }, { keys }, column) {
  const [axis] = axes.at(-1);
  if (keys) return `key ${quoted(keys.word(column))} at ${column}`;
  if (axis === "bounds") return `logit for the answer's ${column ? "end" : "start"}`;
  if (axis === "labels" && run.predictions?.labels)
    return `${run.predictions.labels[column]}, label ${column}`;
  return `${{ experts: "expert", heads: "head" }[axis] ?? "column"} ${column}`;
}

function planeName(c, { axes }, matrix) {
  if (axes.length < 3) return "";
  if (axes[0][1] === null) return `, from the expert that it ranks number ${matrix.plane + 1}`;
  return axes[0][1] < c.at.site?.heads
    ? `, in KV head ${matrix.plane}, which head ${c.at.head} reads`
    : `, in head ${matrix.plane}`;
}

function planeChoice(c, { axes }) {
  if (axes.length < 3) return null;
  if (axes[0][1] !== null) return c.at.site ? headChoice(c) : null;
  return choice(
    "Expert by rank",
    "slot",
    range(axes[1][1]).map((slot) => [slot, slot + 1]),
    c.pinned.slot,
  );
}

function summary(c, { min, max, mean, std }, x) {
  const named = Object.entries({ min, max, mean, "std. deviation": std });
  return facts(c, Object.fromEntries(named.map(([name, value]) => [name, figure(value)])), x);
}

/** Draws the selected token's vector as bars, on a scale of its own and with nothing clipped. */
function profile(c, { matrix, row, column, gutter, width, choose }) {
  const [top, height] = [16, 72];
  const values = range(matrix.columns).map((at) => matrix.at(row, at));
  const finite = values.map((value) => (Number.isFinite(value) ? value : 0));
  const [low, high] = finite.reduce(([a, b], value) => [Math.min(a, value), Math.max(b, value)], [0, 0]);
  const y = (value) => top + (height * (high - value)) / (high - low || 1);
  const pitch = width / matrix.columns;
  const x = (at) => gutter + (at + 0.5) * pitch;
  const bars = (sign, stroke) => {
    const strokes = finite.map((value, at) =>
      sign * value > 0 ? `M${x(at).toFixed(1)} ${y(0).toFixed(1)}V${y(value).toFixed(1)}` : "",
    );
    return h("path", { d: strokes.join(""), stroke, "stroke-width": Math.max(0.8, 0.7 * pitch) });
  };
  const point = (event) => {
    const area = event.target.getBoundingClientRect();
    return choose(
      row,
      clamp(Math.floor((matrix.columns * (event.clientX - area.left)) / area.width), 0, matrix.columns - 1),
    );
  };
  return [
    label(c, figure(high), gutter - 8, top + 4, { anchor: "end", muted: true }),
    label(c, figure(low), gutter - 8, top + height - 4, { anchor: "end", muted: true }),
    rule(c, gutter, y(0), width),
    bars(1, c.theme.positive),
    bars(-1, c.theme.negative),
    h("circle", {
      cx: x(column),
      cy: y(finite[column]),
      r: 4,
      fill: "none",
      stroke: c.theme.ink,
      "stroke-width": 1.5,
    }),
    box(gutter, top, width, height, "none", { "pointer-events": "all", class: "cells", point }),
  ];
}

/** Writes out the numbers around the selected cell. */
function numbers(c, { matrix, row, column, gutter, scale }, lines) {
  const [wide, pitch] = [62, 22];
  const around = (index, most, total) => {
    const count = Math.min(most, total);
    return range(count, clamp(index - (count >> 1), 0, total - count));
  };
  const columns = around(column, Math.floor((c.width - gutter) / wide), matrix.columns);
  const rows = around(row, lines, matrix.rows);
  const cell = (token, line, at, index) => {
    const [x, y, value] = [gutter + index * wide, 12 + line * pitch, matrix.at(token, at)];
    const colour = scale.colour(value);
    return [
      box(x, y, wide, pitch, css(colour), { stroke: c.theme.paper }),
      label(c, figure(value), x + wide - 6, y + pitch / 2, { anchor: "end", fill: inkOn(colour, c.theme) }),
    ];
  };
  const marks = [
    columns.map((at, index) =>
      label(c, at, gutter + (index + 1) * wide - 6, 2, {
        anchor: "end",
        muted: at !== column,
        bold: at === column,
      }),
    ),
    rows.map((token, line) => [
      matrix.byToken &&
        label(c, matrix.tokens.word(token), gutter - 8, 12 + (line + 0.5) * pitch, {
          anchor: "end",
          room: gutter - 8,
          muted: token !== row,
          bold: token === row,
        }),
      columns.map((at, index) => cell(token, line, at, index)),
    ]),
    outline(
      gutter + columns.indexOf(column) * wide,
      12 + rows.indexOf(row) * pitch,
      wide,
      pitch,
      c.theme.ink,
      2,
    ),
  ];
  return { marks, height: 16 + rows.length * pitch };
}

/** Lists the highest values of a box that has a number for every token of the vocabulary. */
function highest(c, { ids, values, ...stats }) {
  const width = Math.min(c.width, 640);
  const above = summary(c, { ...stats, max: values[0] }, 118);
  const room = clamp(1 + Math.max(...ids.map((id) => textWidth(c.run.word(id), 13, true))), 110, width / 2);
  const rows = ids.map((id, rank) => {
    const share = (values[rank] - stats.mean) / (values[0] - stats.mean);
    const bar = {
      name: c.run.word(id),
      share,
      value: fixed(values[rank]),
      colour: c.theme.hues.head,
      bold: !rank,
    };
    return h("g", { "data-id": id }, barRow(c, bar, above.height + 14 + 21 * rank, width, room));
  });
  return {
    caption: `The ${ids.length} highest of ${whole(c.run.vocab)} logits at ${quoted(c.run.token(c.at.token))}. Bars start from the mean, since only differences matter to softmax.`,
    marks: [above.marks, rows],
    height: above.height + 8 + 21 * ids.length,
    readout: [`Highest: ${quoted(c.run.word(ids[0]))}, `, h("b", null, fixed(values[0]))],
  };
}
