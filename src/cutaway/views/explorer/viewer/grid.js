// A table of coloured cells with a column for each token. Long texts are shown a page at a time.

import { css, inkOn } from "./colours.js";
import { button, h, range } from "./dom.js";
import { box, label, outline } from "./marks.js";
import { pin } from "./state.js";

const TOP = 24;

/** `cell(row, token)` gives its text and colour, and `choose(row)` what pointing at it selects. */
export function tokenGrid(
  c,
  { rows, chosen, cell, choose, least, pitch, gutter, width = c.width, onSource },
) {
  const [shown, pinned] = [c.at, c.pinned].map((at) => (onSource ? at.source : at.tokens));
  const fit = Math.max(1, Math.min(shown.count, Math.floor((width - gutter) / least)));
  // Pages are counted from the end, where the prediction is.
  const first = Math.max(0, shown.count - fit * (1 + Math.floor((shown.count - 1 - pinned.chosen) / fit)));
  const wide = Math.min(110, Math.floor((width - gutter) / fit));
  const left = (token) => gutter + (token - first) * wide;
  const tokens = range(fit, first);
  const cells = rows.flatMap((_, row) =>
    tokens.map((token) => {
      const { text, colour, bold } = cell(row, token);
      const [x, y] = [left(token), TOP + row * pitch];
      const style = { anchor: "middle", room: wide - 5, fill: inkOn(colour, c.theme), bold };
      return h(
        "g",
        {
          class: "cell",
          "data-row": row,
          "data-token": token,
          point: () => ({ ...choose(row), ...shown.select(token) }),
        },
        box(x, y, wide, pitch, css(colour), { stroke: c.theme.paper, "pointer-events": "all" }),
        label(c, text, x + wide / 2, y + pitch / 2, style),
      );
    }),
  );
  const height = TOP + rows.length * pitch;
  const marks = [
    tokens.map((token) => {
      const style = {
        anchor: "middle",
        room: wide - 4,
        bold: token === shown.chosen,
        muted: token !== shown.chosen,
      };
      return label(c, shown.word(token), left(token) + wide / 2, 10, style);
    }),
    rows.map((name, row) => {
      const style = { anchor: "end", room: gutter - 8, bold: row === chosen, muted: row !== chosen };
      return label(c, name, gutter - 8, TOP + (row + 0.5) * pitch, style);
    }),
    h("g", null, cells),
    tokens.includes(shown.chosen) && [
      outline(left(shown.chosen), TOP, wide, height - TOP, c.theme.line, 1),
      chosen >= 0 && outline(left(shown.chosen), TOP + chosen * pitch, wide, pitch, c.theme.ink, 2),
    ],
  ];
  return { marks, height, width: gutter + fit * wide, pager: fit < shown.count && pager(shown, first, fit) };
}

function pager(tokens, first, fit) {
  const turn = (sign, name, token, disabled) =>
    button(sign, () => pin(tokens.select(token)), { "aria-label": name, disabled });
  return h(
    "span",
    { class: "group" },
    turn("‹", "Earlier tokens", first - 1, first === 0),
    h("span", { class: "muted" }, `tokens ${first}–${first + fit - 1}`),
    turn("›", "Later tokens", first + fit, first + fit >= tokens.count),
  );
}

/** Returns a row's label: "3" for a layer, "3 attn" for a part of one, and otherwise the path itself. */
export function rowName(run, path) {
  const layer = run.layerOf(path);
  if (layer === null) return path;
  return `${run.number(layer)} ${path.slice(run.layers[layer].length + 1)}`.trim();
}
