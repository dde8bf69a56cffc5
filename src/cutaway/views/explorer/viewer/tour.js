// A short tour for a learner, told with this run's own numbers.

import { best, button, h, range } from "./dom.js";
import { counted, figure, percent, quoted, whole } from "./format.js";
import { outcomeName, predictionRow, probabilities } from "./predictions.js";
import { within } from "./run.js";
import { app, pin, resolved } from "./state.js";
import { isSeen } from "./weights.js";

/**
 * Finds the head in which the token attends most to a distant token. The first token is not counted, since
 * heads put their spare attention there.
 */
function tellingHead(run, token, count) {
  const apart = (gap) => range(count).filter((key) => key > 0 && Math.abs(key - token) >= gap);
  const others = apart(2).length ? apart(2) : apart(1);
  const looks = run.sites
    .filter((site) => run.tensor(site.scores))
    .flatMap((site) => {
      const weights = run.tensor(site.weights);
      return range(site.heads).map((head) => {
        const key = best(others, (other) => weights.at(head, token, other)) ?? 0;
        return { site, head, key, weight: weights.at(head, token, key) };
      });
    });
  return best(looks, (look) => look.weight);
}

/** Returns the tour's stops. Each has a title, a text, the panel to look at, and the selection to make. */
function stops(run, { token, count }) {
  const word = quoted(run.token(token));
  const opening = (path, plane = 0) => {
    const tensor = run.tensor(path);
    return `${range(Math.min(3, tensor.columns))
      .map((column) => figure(tensor.at(plane, token, column)))
      .join(", ")}…`;
  };
  const table = [...run.boxes.keys()].find(
    (path) => run.boxes.get(path).role === "embedding" && run.tensor(path),
  );
  const look = tellingHead(run, token, count);
  const layer = look ? run.layerOf(look.site.mix) : (run.keptLayers[0] ?? null);
  const block = run.layers[layer];
  return [
    {
      title: "Text becomes tokens",
      text: `The model reads this text as ${counted(count, "token")}, each from a vocabulary of ${whole(run.vocab)}. We follow ${word}, which is number ${whole(run.ids[token])} there.`,
      panel: "tokens",
      select: { view: "values", path: table ?? null, inside: false },
    },
    table && {
      title: "Tokens become vectors",
      text: `That number picks a row from a learned table: ${whole(run.tensor(table).columns)} numbers, which for ${word} begin ${opening(table)} Red is above zero and blue is below.`,
      panel: "stage",
      select: { view: "values", path: table, column: 0 },
    },
    block && {
      title: "A stream runs through the blocks",
      text: `The thick line is the residual stream, one vector for each token. It passes ${counted(run.layers.length, "block")}, or layers, and each adds to it. After layer ${layer}, the vector of ${word} begins ${opening(block)}`,
      panel: "diagram",
      select: { view: "values", path: block, column: 0 },
    },
    ...(look ? headStops(run, look, token, count, opening) : []),
    block && feedForwardStop(run, block, token),
    run.lens && lensStop(run, token),
    run.predictions && run.predictions.kind !== "scores" && lastStop(run, token),
  ].filter(Boolean);
}

function headStops(run, { site, head, key, weight }, token, count, opening) {
  const [word, other] = [quoted(run.token(token)), run.mention(key)];
  const score = (position) => run.tensor(site.adjusted ?? site.scores).at(head, token, position);
  // A score means nothing alone: a negative one may take nearly all the weight.
  const rival = best(
    range(count).filter((each) => each !== key && isSeen(site, token, each)),
    score,
  );
  const against = rival === undefined ? "" : `, against ${figure(score(rival))} for the best of the others`;
  return [
    {
      title: "A head asks a question",
      text: `Attention lets tokens read from each other. This layer has ${counted(site.heads, "head")}. In head ${head}, ${word} makes a query of ${site.size} numbers, ${opening(site.query, head)}, and every token makes a key to match it against.`,
      panel: "diagram",
      select: { view: "values", path: site.query, head, column: 0 },
    },
    {
      title: "Scores become weights",
      text: `The query of ${word} and the key of ${other} score ${figure(score(key))}${against}. ${site.masked ? "The mask hides later tokens, and softmax" : "Softmax"} turns the row into weights, so ${percent(weight)} of what this head fetches is the value of ${other}.`,
      panel: "stage",
      select: { view: "head", path: site.weights, head, key },
    },
  ];
}

function feedForwardStop(run, block, token) {
  const path = Object.keys(run.lengths).find(
    (each) => within(each, block) && run.boxes.get(each).role === "feed-forward",
  );
  if (!path) return null;
  const routed = run.routes.some((route) => within(route, path));
  const how = routed
    ? "A router picks a few experts for it, and together they write"
    : "The feed-forward network widens its vector, bends it and narrows it again. It writes";
  return {
    title: "Each token is worked on alone",
    text: `Now ${quoted(run.token(token))} is handled apart from the others. ${how} a vector of length ${figure(run.lengths[path][token])}, which is added to the stream.`,
    panel: "diagram",
    select: { view: routed ? "experts" : "values", path },
  };
}

function lensStop(run, token) {
  const { layers, ids, targets } = run.lens;
  const settled = Math.min(
    layers.length - 1,
    1 + ids.findLastIndex((row) => row[token][0] !== targets[token]),
  );
  const layer = run.layerOf(layers[settled]);
  return {
    title: "The answer takes shape",
    text: `We can ask what the model would say if it stopped early. In this column, ${quoted(run.word(targets[token]))} takes the lead for good ${layer === null ? "before the first layer" : `after layer ${layer}`}.`,
    panel: "stage",
    select: { view: "lens", path: layers[settled], inside: false },
  };
}

function lastStop(run, token) {
  const { count, kind, labels } = run.predictions;
  const row = predictionRow(run, token);
  const share = (temperature) => percent(probabilities(run.predictions, row, temperature)[0]);
  // A head of one step is drawn as that step.
  const drawn = run.diagrams.some(({ opens }) => opens.includes("head")) ? "head" : run.boxes.get("head").box;
  const cooler = kind === "softmax" ? ` At temperature 0.5 it would get ${share(0.5)}: try the slider.` : "";
  return {
    title: "Scores become probabilities",
    text: `The last vector gives a score to each of ${counted(count, labels ? "label" : "token")}, and ${kind} turns the scores into probabilities. ${quoted(outcomeName(run, row.ids[0]))} leads with ${share(1)}.${cooler}`,
    panel: "predictions",
    select: { view: "values", path: drawn, temperature: 1, inside: false },
  };
}

export function tourStops(run) {
  const at = resolved({ token: null });
  return run.remember(["tour", at.count], () => stops(run, at));
}

/** Moves the tour to a stop. An index past either end closes the tour. */
export function goToStop(index) {
  const stop = tourStops(app.run)[index];
  pin(
    stop
      ? { token: null, key: null, column: null, wide: false, ...stop.select, tour: index }
      : { tour: null },
  );
}

export function tourPanel({ run, at }) {
  const all = tourStops(run);
  const { title, text } = all[at.tour];
  return h(
    "section",
    { id: "tour", "aria-label": "Tour" },
    h("div", null, h("small", null, `${at.tour + 1} of ${all.length}`), h("h2", null, title)),
    h("p", { "aria-live": "polite" }, text),
    button("Back", () => goToStop(at.tour - 1), { disabled: at.tour === 0 }),
    button(at.tour + 1 < all.length ? "Next" : "Done", () => goToStop(at.tour + 1), { class: "strong" }),
    button("✕", () => pin({ tour: null }), { class: "quiet", "aria-label": "End the tour" }),
  );
}
