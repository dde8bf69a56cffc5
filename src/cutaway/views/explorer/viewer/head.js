// The view of one head: its scores, its mask and its softmax side by side, then one query in numbers.

import { firstTokenSwitch, headChoice, headSwitch, kindChoice, notHeld } from "./choices.js";
import { inkOn } from "./colours.js";
import { clamp, h, range } from "./dom.js";
import { figure, likelihood, percent } from "./format.js";
import { linearHead } from "./linear.js";
import {
  box,
  colourBar,
  columnTokens,
  heading,
  heatmap,
  label,
  rowTokens,
  rule,
  shifted,
  textWidth,
  tokenRoom,
} from "./marks.js";
import { paragraph } from "./notes.js";
import { statistics } from "./tensor.js";
import {
  alignmentCaption,
  attentionReadout,
  firstTokenShare,
  headMatrix,
  hiddenKeys,
  isSeen,
  spellWeight,
} from "./weights.js";

const STEPS = { scores: "Scores", adjusted: "Adjusted", masked: "Masked", weights: "Softmax" };
const GAP = 10;
const MOST_KEYS = 16;

export function headView(c) {
  const { run, at, theme } = c;
  const { site, head, queries, keys } = at;
  const title = `${run.siteName(site)}, head ${head}${site.edited.includes(head) ? (c.live ? " (switched off)" : " (edited)") : ""}`;
  if (site.linear) {
    const { pager, ...view } = linearHead(c);
    return { title, controls: [kindChoice(c), headChoice(c), headSwitch(c), pager], ...view };
  }
  const steps = Object.keys(STEPS).filter((step) => run.tensor(site[step]));
  if (!steps.length) return { title, caption: notHeld(c, "this layer's attention") };
  const [room, first] = [tokenRoom(c), hiddenKeys(at)];
  const names = steps.map((step, index) => `${index + 1}. ${stepName(c, step)}`);
  // The panels wrap where a row of them would leave no room for their titles and legends.
  const least = Math.max(88, ...names.map((name) => textWidth(name, 13, true)));
  const across = clamp(Math.floor((c.width - room) / (least + GAP)), 1, steps.length);
  const lines = Math.ceil(steps.length / across);
  const perLine = Math.ceil(steps.length / lines);
  const each = (c.width - room - 10 - GAP * (perLine - 1)) / perLine;
  const pitch = Math.min(46, Math.min(each / keys.count, 420 / Math.max(keys.count, queries.count)));
  const tall = queries.count <= 24 ? Math.max(13, pitch) : pitch; // so that every row has its name
  const [width, height, top] = [pitch * (keys.count - first), tall * queries.count, room + 28];
  const stride = Math.max(width, Math.min(each, Math.max(130, least))) + GAP;
  const lineHeight = top + height + 50;
  const cursor = [queries.chosen, at.key === null ? null : at.key - first];
  const choose = (token, column) => ({ ...queries.select(token), key: first + column });

  const panels = steps.map((step, index) => {
    const matrix = headMatrix(c, site, step, head);
    // Masked scores share the scale of the step before them.
    const source = step === "masked" ? headMatrix(c, site, steps[index - 1], head) : matrix;
    const { limit } = run.remember(["limit", source.key, at.count], () =>
      statistics(source.rows, source.columns, source.at),
    );
    const scale = step === "weights" ? theme.rising("attention", first ? limit : 1) : theme.diverging(limit);
    const x = room + 8 + (index % perLine) * stride;
    const write = step === "weights" ? (share) => `${Number((100 * share).toPrecision(2))}%` : figure;
    const key =
      step === "masked"
        ? [
            box(x, top + height + 10, 22, 10, "url(#hatch-stage)", { stroke: theme.faint }),
            label(c, "−∞: hidden", x + 30, top + height + 15, { muted: true }),
          ]
        : colourBar(c, scale, x, top + height + 10, Math.min(stride - GAP - 12, 170), { write });
    return h(
      "g",
      { "data-step": step, transform: `translate(0 ${Math.floor(index / perLine) * lineHeight})` },
      heading(c, names[index], x, 8),
      h("g", null, columnTokens(c, x, top - 6, pitch, room, first)),
      heatmap(c, matrix, scale, { x, y: top, width, height, cursor, choose, name: step }),
      pitch >= 26 && h("g", { "pointer-events": "none" }, cellNumbers(c, matrix, scale, step, x, top, pitch)),
      key,
    );
  });
  const table = oneQuery(c, steps, room + 8);
  const axes = site.cross ? alignmentCaption(c) : "A row is a query and a column a key.";
  const told = first
    ? `The first token's column is hidden. It takes ${percent(firstTokenShare(c, [[site, head]]))} of the later tokens' attention here.`
    : `${axes}${steps.includes("adjusted") ? " Panel 2 has the scores after its stage." : ""} Softmax turns each row into weights${site.sinks ? ". They add up to less than 100%, since the head's sink takes the rest" : " that add up to 100%"}.`;
  return {
    title,
    caption: steps.length > 1 ? told : `${told} ${notHeld(c, "its scores")}`,
    controls: [kindChoice(c), headChoice(c), firstTokenSwitch(c), headSwitch(c)],
    marks: [
      range(lines).map((line) => shifted(0, line * lineHeight, rowTokens(c, room, top, tall, room, queries))),
      panels,
      shifted(0, lines * lineHeight + 12, table.marks),
    ],
    height: lines * lineHeight + 12 + table.height,
    readout: attentionReadout(c),
  };
}

/** Returns a panel's title. A single stage between the scores and the mask, such as ALiBi, gives its own. */
function stepName(c, step) {
  const entry = step === "adjusted" && c.run.boxes.get(c.at.site.adjusted);
  return entry && entry.inputs[0] === c.at.site.scores ? entry.title : STEPS[step];
}

function cellNumbers(c, matrix, scale, step, x, y, pitch) {
  const write = (value) => {
    if (step === "weights") return `${Math.round(100 * value)}`;
    return value.toFixed(Math.abs(value) < 9.95 ? 1 : 0).replace("-", "−");
  };
  return range(matrix.rows).map((row) =>
    range(matrix.columns).map((column) => {
      const value = matrix.at(row, column);
      const style = { anchor: "middle", fill: inkOn(scale.colour(value), c.theme) };
      return (
        Number.isFinite(value) &&
        label(c, write(value), x + (column + 0.5) * pitch, y + (row + 0.5) * pitch, style)
      );
    }),
  );
}

/**
 * Tabulates the selected query's row of each matrix. The keys with most weight come first, since the end of
 * the table may be scrolled out of sight.
 */
function oneQuery(c, held, left) {
  const { site, head, queries } = c.at;
  const [token, { count }] = [queries.chosen, c.at.keys];
  const tensors = Object.fromEntries(held.map((step) => [step, c.run.tensor(site[step])]));
  const weight = (key) => tensors.weights.at(head, token, key);
  const keys = range(count)
    .sort((a, b) => weight(b) - weight(a))
    .slice(0, MOST_KEYS);
  const [pitch, gutter] = [19, 32 + Math.max(1.1 * left, 56)];
  const wide = (step) => Math.max(62, textWidth(stepName(c, step)) + 14);
  const span = (some) => some.reduce((sum, step) => sum + wide(step), 0);
  // A narrow table leaves out the masked scores, which repeat the column before them, and then the raw ones.
  const unmasked = held.filter((step) => step !== "masked");
  const steps = [held, unmasked].find((some) => gutter + span(some) <= c.width) ?? unmasked.slice(-2);
  const right = (index) => gutter + span(steps.slice(0, index + 1)) - 8;
  const start = right(steps.length - 1) + 8;
  const length = clamp(c.width - start - 2, 0, 420);
  const which = keys.length < count ? `: its ${keys.length} heaviest keys` : ", heaviest first";
  const whose = `The row ${queries === c.at.written ? "that writes" : "of"} ${queries.mention()}${which}`;
  const title = paragraph(c, whose, 0, 0, c.width, { size: 13, bold: true });
  const top = title.height + 32;
  const bar = (y, share, colour) => box(start, y - 4, length * share, 8, colour, { rx: 2 });
  const rows = keys.map((key, line) => {
    const y = top + (line + site.sinks) * pitch;
    const style = { anchor: "end", size: 13, muted: !isSeen(site, token, key), bold: line === 0 };
    const write = (step) =>
      step === "weights" ? spellWeight(c, key) : figure(tensors[step].at(head, token, key));
    return h(
      "g",
      { class: "cell", "data-key": key, point: () => ({ key }) },
      box(0, y - pitch / 2, start + length, pitch, key === c.at.key ? c.theme.ground : "none", {
        "pointer-events": "all",
      }),
      label(c, key, 24, y, { anchor: "end", muted: true }),
      label(c, c.at.keys.word(key), gutter - 4, y, { ...style, room: gutter - 32 }),
      steps.map((step, index) => label(c, write(step), right(index), y, { ...style, class: step })),
      bar(y, weight(key), c.theme.hues.attention),
    );
  });
  const sunk = Math.max(0, 1 - range(count).reduce((sum, key) => sum + weight(key), 0));
  const quiet = { anchor: "end", size: 13, muted: true };
  const marks = [
    title.marks,
    label(c, "Key", gutter - 4, top - 24, { anchor: "end", muted: true }),
    steps.map((step, index) =>
      label(c, stepName(c, step), right(index), top - 24, { anchor: "end", muted: true }),
    ),
    rule(c, 0, top - 12.5, start + length),
    site.sinks && [
      label(c, "the sink", gutter - 4, top, quiet),
      label(c, likelihood(sunk), right(steps.length - 1), top, { ...quiet, "data-sink": head }),
      bar(top, sunk, c.theme.hues.plain),
    ],
    rows,
  ];
  return { marks, height: top - 6 + (keys.length + site.sinks) * pitch };
}
