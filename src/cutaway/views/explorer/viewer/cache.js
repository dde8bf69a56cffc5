// The view of the KV cache, which gains a row with each step of generation.

import { headChoice, notHeld } from "./choices.js";
import { clamp, h, range } from "./dom.js";
import { counted, figure, quoted, scaled } from "./format.js";
import { box, colourBar, heading, heatmap, label, outline, rowTokens, shifted, tokenRoom } from "./marks.js";
import { kindOf } from "./run.js";
import { keysOf } from "./sequence.js";
import { statistics } from "./tensor.js";
import { matrixOf } from "./values.js";

const FLOAT = 4; // bytes

/** The attention whose growing cache is shown. An encoder has none, so the decoder's stands in. */
export function cachedSite(run, at) {
  return kindOf(at.site) === "Decoder" ? at.site : run.siteOf("Decoder", at.layer);
}

export function cacheView(c) {
  const { run, at } = c;
  const [site, cross] = [cachedSite(run, at), run.siteOf("Cross", at.layer)];
  const room = run.prompt + Math.max(0, run.steps - 1);
  const fresh = at.step ? at.count - 1 : 0; // the first token that this step computes
  const gutter = Math.max(62, tokenRoom(c) + 8);
  const top = cross ? 174 : 156;
  const pitch = clamp(
    (c.height - (cross ? 310 : 220)) / (room + at.source.count),
    Math.min(cross ? 6 : 13, 320 / Math.max(room, at.source.count)),
    24,
  );
  const growing = run.tensor(site.key) && keysAndValues(c, site, { gutter, top, pitch, room, fresh });
  // The source's keys and values are all new in the first step, and none is after it.
  const whole = {
    gutter,
    top: growing?.bottom + 30,
    pitch,
    room: at.source.count,
    fresh: at.step && at.source.count,
  };
  const fixed = growing && cross && run.tensor(cross.key) && keysAndValues(c, cross, whole);
  const told = at.step
    ? "Only the newest token is computed. It reads the earlier keys and values from the cache, and adds its own."
    : "Reading the prompt fills the cache with every token's keys and values, so that no later step computes them again.";
  const both = cross ? `${told} Cross-attention's come from the source, once, and never grow.` : told;
  return {
    title: `KV cache, ${run.siteName(site).toLowerCase()}`,
    caption: growing ? both : `${both} ${notHeld(c, "this layer's keys and values")}`,
    controls: headChoice(c),
    marks: [
      shifted(gutter, 0, totals(c, c.width - gutter)),
      growth(c, site, gutter, room, fresh),
      growing?.marks,
      fixed?.marks,
    ],
    height: (fixed || growing)?.bottom ?? top - 26,
    readout: (at.site.cross && at.path && fixed ? fixed : growing)?.readout,
  };
}

/** Draws one attention's keys beside its values, with `room` rows, of which those from `fresh` on are new. */
function keysAndValues(c, site, { gutter, top, pitch, room, fresh }) {
  const { run, at, theme } = c;
  const tokens = keysOf(at, site);
  const width = Math.floor((c.width - gutter - 58) / 2);
  const column = Math.min(at.column ?? 0, site.size - 1);
  const sides = ["key", "value"].map((kind, index) => {
    const matrix = matrixOf(run, site[kind], at);
    // The scale is that of the last step, so that a cached row keeps its colours.
    const { limit, beyond } = run.remember(["cache", matrix.key], () =>
      statistics(room, matrix.columns, matrix.at, 0.01),
    );
    const [scale, x] = [theme.diverging(limit), gutter + index * (width + 14)];
    const name = site.cross ? `source-${kind}` : kind;
    const cells = {
      x,
      y: top,
      width,
      height: pitch * tokens.count,
      cursor: [tokens.chosen, at.column],
      name,
    };
    const title = site.cross
      ? `The source's ${kind}s`
      : `${index ? "Values" : "Keys"}, KV head ${matrix.plane}`;
    const owner = run.paired && { path: site[kind], inside: false };
    const marks = [
      box(x, top - 19, 10, 10, theme.hues[kind], { rx: 2 }),
      heading(c, title, x + 16, top - 14, width - 16),
      tokens.count < room &&
        outline(x, top + cells.height + 2, width, pitch * (room - tokens.count) - 2, theme.faint, 1, {
          "stroke-dasharray": "4 3",
        }),
      heatmap(c, matrix, scale, {
        ...cells,
        choose: (token, column) => ({ ...tokens.select(token), column, ...owner }),
      }),
      colourBar(c, scale, x + 10, top + pitch * room + 12, Math.min(160, width - 20), {
        clipped: beyond > 0,
      }),
    ];
    return { marks, value: h("b", null, figure(matrix.at(tokens.chosen, column))) };
  });
  const edge = gutter + 2 * width + 19;
  const marks = [
    h("g", null, rowTokens(c, gutter - 8, top, pitch, gutter - 8, tokens)),
    sides.map((side) => h("g", null, side.marks)),
    fresh < tokens.count && [
      box(edge, top + fresh * pitch, 3, (tokens.count - fresh) * pitch, theme.stream),
      label(c, "new", edge + 8, top + ((fresh + tokens.count) / 2) * pitch, {
        bold: true,
        fill: theme.stream,
      }),
    ],
  ];
  const readout = [
    `${quoted(tokens.word())}, column ${column}: key `,
    sides[0].value,
    ", value ",
    sides[1].value,
  ];
  return { marks, readout, bottom: top + pitch * room + 44 };
}

function totals(c, width) {
  const { run, at } = c;
  const boxes = [...run.boxes].filter(([path, entry]) => entry.box === path);
  const [encoding, each, square] = [0, 1, 2].map((power) =>
    boxes.reduce((sum, [, entry]) => sum + entry.flops[power], 0),
  );
  const one = each + square * at.count;
  const facts = {
    "in the cache": run.paired
      ? `${at.count} + ${counted(at.source.count, "token")}`
      : counted(at.count, "token"),
    size: scaled(FLOAT * run.cachedPerToken * at.count + run.sourceCacheBytes, "B"),
    "a step costs": scaled(one, "FLOP"),
    "with no cache": scaled(encoding + one * at.count, "FLOP"),
  };
  const pitch = Math.min(140, width / 4);
  return Object.entries(facts).map(([name, value], index) => [
    label(c, name, index * pitch, 7, { muted: true }),
    label(c, value, index * pitch, 25, { size: 15, bold: true, "data-statistic": name }),
  ]);
}

/** Draws the cache's growth, as a slot for each token that it will hold. */
function growth(c, site, left, room, fresh) {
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
  const { kvHeads, size } = site;
  const layers = run.sitesOf("Decoder").length;
  const regular = run.cachedPerToken === 2 * layers * kvHeads * size;
  const sum = regular
    ? `2 × ${counted(layers, "layer")} × ${counted(kvHeads, "KV head")} × ${size} × ${FLOAT} bytes = `
    : "";
  return [
    label(c, "Keys", left - 8, 62, { anchor: "end", muted: true }),
    label(c, "Values", left - 8, 83, { anchor: "end", muted: true }),
    h("g", null, slots),
    label(c, `Per token: ${sum}${scaled(FLOAT * run.cachedPerToken, "B")}.`, left, 108, {
      muted: true,
      room: c.width - left,
    }),
    run.paired &&
      label(
        c,
        `The source's ${counted(at.source.count, "token")} take ${scaled(run.sourceCacheBytes, "B")}.`,
        left,
        126,
        { muted: true, room: c.width - left },
      ),
  ];
}
