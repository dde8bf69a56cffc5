// The predictions on the right, at any temperature.

import { h, range } from "./dom.js";
import { figure, percent, quoted, whole } from "./format.js";
import { box, drawing, heading, label, shifted } from "./marks.js";
import { paragraph } from "./notes.js";
import { saveButton } from "./saving.js";
import { pin } from "./state.js";

const PITCH = 24;
const BARS = 10;

/** The probability of each of a row's tokens. predictions.py gives the formula. */
export function probabilities({ kind, temperatures }, { logits, highest, sums }, temperature) {
  const sum = sums[temperatures.indexOf(temperature)];
  return logits.map((logit) => {
    if (logit === null) return Number.NaN;
    return kind === "sigmoid" ? 1 / (1 + Math.exp(-logit)) : Math.exp((logit - highest) / temperature) / sum;
  });
}

export function outcomeName(run, id) {
  if (run.head === "answer") return `${run.token(id)} at ${id}`;
  return run.predictions.labels?.[id] ?? run.word(id);
}

/** For a model that answers questions, `token` is instead 0 for the answer's start and 1 for its end. */
export function predictionRow(run, token) {
  return run.predictions.rows[run.head === "classify" ? 0 : token];
}

/** A name and a number over a bar whose full length is 1. A tick marks the share `before` the edits. */
function thinBar(c, { name, share, value, colour, bold, muted, before }, y, width) {
  const edited = Number.isFinite(before);
  return [
    label(c, name, 0, y - 3, { size: 13, room: width - (edited ? 118 : 56), bold, muted, class: "name" }),
    label(c, value, width, y - 3, { size: 13, anchor: "end", bold, muted, class: "value" }),
    box(0, y + 6, width, 4, c.theme.ground, { rx: 2 }),
    box(0, y + 6, Math.max(share > 0 ? 1.5 : 0, width * share), 4, colour, { rx: 2 }),
    edited &&
      label(c, `was ${percent(before)}`, width - 50, y - 3, { anchor: "end", muted: true, class: "before" }),
    before > 0.02 && box((width - 2) * before, y + 4, 2, 8, c.theme.hues.removed),
  ];
}

function bars(c, token, most, width) {
  const { run, at, theme } = c;
  const { kind, count } = run.predictions;
  const row = predictionRow(run, token);
  const shares = probabilities(run.predictions, row, at.temperature);
  const before = row.unedited && probabilities(run.predictions, row.unedited, at.temperature);
  const came = run.head === "next-token" ? run.ids[token + 1] : undefined;
  const shown = Math.min(most, count);
  const rest = (all) => Math.max(0, 1 - all.slice(0, shown).reduce((sum, share) => sum + share, 0));
  const lines = row.ids.slice(0, shown).map((id, rank) => ({
    id,
    name: outcomeName(run, id),
    share: kind === "scores" ? 0 : shares[rank],
    before: kind === "scores" ? undefined : before?.[rank],
    value: kind === "scores" ? figure(row.logits[rank]) : percent(shares[rank]),
    colour: theme.stream,
    bold: came === undefined ? rank === 0 : id === came,
  }));
  if (kind === "softmax" && count > shown) {
    lines.push({
      id: "other",
      name: "other",
      share: rest(shares),
      value: percent(rest(shares)),
      colour: theme.hues.plain,
      muted: true,
    });
  }
  const appends = c.live && run.head === "next-token" && !run.paired && token === at.count - 1;
  const marks = lines.map((line, index) => {
    // Part of a character is named by its bytes, and cannot be typed.
    const onclick =
      appends && line.id !== "other" && !line.name.includes("\\x")
        ? () => c.live.append(run.names[line.id])
        : undefined;
    const y = (index + 0.5) * PITCH;
    return h(
      "g",
      { "data-id": line.id, class: onclick && "cell", onclick },
      box(0, y - PITCH / 2, width, PITCH, "none", { "pointer-events": "all" }),
      thinBar(c, line, y, width),
    );
  });
  const notes = [];
  if (came !== undefined) {
    const index = row.ids.indexOf(came);
    notes.push(
      `${token + 1 < run.prompt ? "Next comes" : "It chose"} ${quoted(run.word(came))}: ${percent(shares[index])}, rank ${whole(row.ranks[index])}.`,
    );
  }
  if (before && kind !== "scores") {
    const { best } = row.unedited;
    notes.push(`Unedited, ${quoted(outcomeName(run, best))} leads${best === row.ids[0] ? " too" : ""}.`);
  }
  if (appends) notes.push("Click a token to add it to the prompt.");
  let height = lines.length * PITCH;
  for (const note of most < BARS ? [] : notes) {
    const said = paragraph(c, note, 0, height + 12, width);
    marks.push(said.marks);
    height += said.height + 3;
  }
  return { marks, height };
}

/** For a model with no head: the cosine of the selected token's last hidden state with the others'. */
function neighbours(c, width) {
  const { run, at } = c;
  const hidden = run.tensor(run.hidden);
  if (!hidden || hidden.rows < at.count) return { marks: [], height: 0 };
  const dot = (a, b) =>
    range(hidden.columns).reduce((sum, column) => sum + hidden.at(0, a, column) * hidden.at(0, b, column), 0);
  const cosine = (other) => dot(at.token, other) / Math.sqrt(dot(at.token, at.token) * dot(other, other));
  const others = () =>
    range(at.count)
      .filter((other) => other !== at.token)
      .map((other) => [other, cosine(other)]);
  const nearest = run
    .remember(["cosines", at.token], others)
    .sort((a, b) => b[1] - a[1])
    .slice(0, BARS);
  const marks = nearest.map(([other, share], index) => {
    const line = { name: run.token(other), share, value: share.toFixed(2), colour: c.theme.stream };
    return h("g", { "data-token": other }, thinBar(c, line, (index + 0.5) * PITCH, width));
  });
  return { marks, height: nearest.length * PITCH };
}

/** Draws the selected position's predictions in full, then a short list for each other mask. */
function sections(c, width) {
  const { run, at } = c;
  const own = bars(c, at.token, BARS, width);
  let { height } = own;
  const marks = [h("g", { "data-position": at.token }, own.marks)];
  for (const mask of run.masks.filter((other) => other !== at.token)) {
    const short = bars(c, mask, 3, width);
    const content = [heading(c, `Mask at ${mask}`, 0, 18), shifted(0, 28, short.marks)];
    marks.push(
      shifted(
        0,
        height,
        h("g", { class: "cell", "data-position": mask, pick: () => ({ token: mask }) }, content),
      ),
    );
    height += 28 + short.height;
  }
  return { marks, height };
}

/** For a model that answers questions: the likeliest tokens to start the answer, then those to end it. */
function bounds(c, width) {
  let height = 0;
  const marks = ["Start", "End"].map((title, bound) => {
    const [list, top] = [bars(c, bound, BARS / 2, width), height];
    height += 24 + list.height;
    return shifted(
      0,
      top,
      h("g", { "data-bound": title }, heading(c, title, 0, 12), shifted(0, 24, list.marks)),
    );
  });
  return { marks, height };
}

export function predictionsPanel(c, width) {
  const { run, at } = c;
  const word = quoted(run.token(at.token));
  const [title, caption] = {
    "next-token": ["Next token", `After ${word}`],
    masked: [
      "Predictions",
      run.masks.includes(at.token)
        ? `For the mask at ${at.token}`
        : `For position ${at.token}, where it sees ${word}`,
    ],
    classify: [run.predictions?.kind === "scores" ? "Score" : "Labels", "For the whole text"],
    tokens: ["Labels", `For ${word}`],
    answer: ["Answer", "Where in the text it starts and ends"],
    none: [
      "Nearest tokens",
      `No head, so no prediction. These last hidden states are nearest to that of ${word}, by cosine.`,
    ],
  }[run.head];
  const { marks, height } = ({ answer: bounds, none: neighbours }[run.head] ?? sections)(c, width);
  const warm = run.predictions?.kind === "softmax";
  const oninput = (event) => pin({ temperature: Number(event.target.value) });
  const slider = {
    type: "range",
    min: 0.1,
    max: 2,
    step: 0.1,
    value: at.temperature,
    "aria-label": "Temperature",
    oninput,
  };
  const saved = warm ? `${caption}, at temperature ${at.temperature}.` : caption;
  return h(
    "section",
    { id: "predictions", class: "panel", "aria-label": "Predictions" },
    h(
      "div",
      { class: "titles" },
      h("h2", null, title),
      saveButton(c, { name: "predictions", title, caption: saved, marks, width, height }),
    ),
    h("p", { class: "caption" }, caption),
    h(
      "div",
      // A new element for each selected token starts at the top, where its likeliest outcome is.
      { class: "scroll", key: c.pinned.token },
      drawing(c, "predictions", width, height, marks, { role: "img", "aria-label": title }),
    ),
    warm &&
      h(
        "label",
        { class: "selector" },
        h("span", { class: "muted" }, "Temperature"),
        h("input", slider),
        h("b", null, at.temperature.toFixed(1)),
      ),
  );
}
