// The view of the KV cache, which gains a row with each step of generation.

import { headChoice, notHeld } from "./choices.js";
import { clamp, h, range } from "./dom.js";
import { counted, figure, quoted, scaled } from "./format.js";
import { box, colourBar, heading, heatmap, label, outline, rowTokens, shifted, tokenRoom } from "./marks.js";
import { statistics } from "./tensor.js";
import { matrixOf } from "./values.js";

const FLOAT = 4; // bytes

export function cacheView(c) {
  const { run, at, theme } = c;
  const room = run.prompt + Math.max(0, run.steps - 1);
  const fresh = at.step ? at.count - 1 : 0; // the first token that this step computes
  const gutter = Math.max(62, tokenRoom(c) + 8);
  const width = Math.floor((c.width - gutter - 58) / 2);
  const [top, pitch] = [156, clamp((c.height - 220) / room, Math.min(13, 320 / room), 24)];
  const held = run.tensor(at.site.key);
  const sides = ["key", "value"].map((kind, index) => {
    if (!held) return null;
    const matrix = matrixOf(run, at.site[kind], at);
    // The scale is that of the last step, so that a cached row keeps its colours.
    const { limit, beyond } = run.remember(["cache", matrix.key], () =>
      statistics(room, matrix.columns, matrix.at, 0.01),
    );
    const [scale, x] = [theme.diverging(limit), gutter + index * (width + 14)];
    const cells = { x, y: top, width, height: pitch * at.count, cursor: [at.token, at.column], name: kind };
    const marks = [
      box(x, top - 19, 10, 10, theme.hues[kind], { rx: 2 }),
      heading(c, `${index ? "Values" : "Keys"}, KV head ${matrix.plane}`, x + 16, top - 14, width - 16),
      at.count < room &&
        outline(x, top + cells.height + 2, width, pitch * (room - at.count) - 2, theme.faint, 1, {
          "stroke-dasharray": "4 3",
        }),
      heatmap(c, matrix, scale, { ...cells, choose: (token, column) => ({ token, column }) }),
      colourBar(c, scale, x + 10, top + pitch * room + 12, Math.min(160, width - 20), {
        clipped: beyond > 0,
      }),
    ];
    return { marks, value: figure(matrix.at(at.token, Math.min(at.column ?? 0, matrix.columns - 1))) };
  });
  const edge = gutter + 2 * width + 19;
  const rows = held && [
    h("g", null, rowTokens(c, gutter - 8, top, pitch, gutter - 8)),
    sides.map((side) => h("g", null, side.marks)),
    box(edge, top + fresh * pitch, 3, (at.count - fresh) * pitch, theme.stream),
    label(c, "new", edge + 8, top + ((fresh + at.count) / 2) * pitch, { bold: true, fill: theme.stream }),
  ];
  const told = at.step
    ? "Only the newest token is computed. It reads the earlier keys and values from the cache, and adds its own."
    : "Reading the prompt fills the cache with every token's keys and values, so that no later step computes them again.";
  const column = Math.min(at.column ?? 0, at.site.size - 1);
  return {
    title: `KV cache, ${run.siteName(at.site).toLowerCase()}`,
    caption: held ? told : `${told} ${notHeld(c, "this layer's keys and values")}`,
    controls: headChoice(c),
    marks: [shifted(gutter, 0, totals(c, c.width - gutter)), growth(c, gutter, room, fresh), rows],
    height: held ? top + pitch * room + 44 : 130,
    readout: held && [
      `${quoted(run.token(at.token))}, column ${column}: key `,
      h("b", null, sides[0].value),
      ", value ",
      h("b", null, sides[1].value),
    ],
  };
}

function totals(c, width) {
  const { run, at } = c;
  const boxes = [...run.boxes].filter(([path, entry]) => entry.box === path);
  const [each, square] = [1, 2].map((power) => boxes.reduce((sum, [, entry]) => sum + entry.flops[power], 0));
  const one = each + square * at.count;
  const facts = {
    "in the cache": counted(at.count, "token"),
    size: scaled(FLOAT * run.cachedPerToken * at.count, "B"),
    "a step costs": scaled(one, "FLOP"),
    "with no cache": scaled(one * at.count, "FLOP"),
  };
  const pitch = Math.min(140, width / 4);
  return Object.entries(facts).map(([name, value], index) => [
    label(c, name, index * pitch, 7, { muted: true }),
    label(c, value, index * pitch, 25, { size: 15, bold: true, "data-statistic": name }),
  ]);
}

/** Draws the cache's growth, as a slot for each token that it will hold. */
function growth(c, left, room, fresh) {
  const { run, at, theme } = c;
  const pitch = Math.min(48, (c.width - left) / room);
  const slots = range(room).map((token) => {
    const [x, width] = [left + token * pitch, pitch - Math.min(3, pitch / 4)];
    if (token >= at.count) return outline(x, 52, width, 40, theme.faint, 1, { rx: 2 });
    const style = { rx: 2, "fill-opacity": token >= fresh ? 1 : 0.4 };
    return h(
      "g",
      { class: "cell", "data-slot": token, point: () => ({ token }) },
      box(x, 52, width, 19, theme.hues.key, style),
      box(x, 73, width, 19, theme.hues.value, style),
    );
  });
  const { kvHeads, size } = at.site;
  const regular = run.cachedPerToken === 2 * run.sites.length * kvHeads * size;
  const sum = regular
    ? `2 × ${counted(run.sites.length, "layer")} × ${counted(kvHeads, "KV head")} × ${size} × ${FLOAT} bytes = `
    : "";
  return [
    label(c, "Keys", left - 8, 62, { anchor: "end", muted: true }),
    label(c, "Values", left - 8, 83, { anchor: "end", muted: true }),
    h("g", null, slots),
    label(c, `Per token: ${sum}${scaled(FLOAT * run.cachedPerToken, "B")}.`, left, 108, {
      muted: true,
      room: c.width - left,
    }),
  ];
}
