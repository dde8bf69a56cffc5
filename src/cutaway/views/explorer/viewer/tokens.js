// The tokens on the left, and the controls that step through generation.

import { button, clamp, h, range } from "./dom.js";
import { percent } from "./format.js";
import { app, pin } from "./state.js";

const PACE = 900; // milliseconds for each step of a replay
let replay = null;

export function goToStep(step) {
  pin({ step: clamp(step, 0, Math.max(0, app.run.steps - 1)), token: null });
}

function toggleReplay() {
  const atEnd = () => app.pinned.step >= app.run.steps - 1;
  if (replay) {
    clearInterval(replay);
    replay = null;
    return pin({});
  }
  replay = setInterval(() => (atEnd() ? toggleReplay() : goToStep(app.pinned.step + 1)), PACE);
  return goToStep(atEnd() ? 0 : app.pinned.step + 1);
}

/** A token, with the signs for its spaces set apart. */
export function tokenText(text) {
  return h(
    "bdi",
    { class: "word" },
    text.split(/(·+)/).map((piece, odd) => (odd % 2 ? h("i", null, piece) : piece)),
  );
}

export function tokensPanel(c) {
  const { run, at, pinned } = c;
  const weights = ["attention", "head"].includes(at.view) && at.site && run.tensor(at.site.weights);
  const rows = range(at.count).map((token) => {
    const weight = weights ? weights.at(at.head, at.token, token) : 0;
    const kinds = [
      token === at.token && "current",
      token >= run.prompt && "generated",
      run.masks.includes(token) && "mask",
    ];
    const attributes = {
      ...{
        type: "button",
        class: kinds.filter(Boolean).join(" "),
        "data-token": token,
        point: () => ({ token }),
      },
      "aria-pressed": String(token === pinned.token),
      style: `--weight:${(100 * weight).toFixed(1)}%`,
      tabindex: token === pinned.token ? 0 : -1,
      title: `${run.token(token)}: id ${run.ids[token]}${weights ? `, attention ${percent(weight)}` : ""}`,
    };

    return h("button", attributes, h("small", null, token), tokenText(run.token(token)));
  });
  const spaced = run.ids.some((id) => run.names[id].includes(" "));
  const next =
    run.steps > 0 && h("div", { class: "next" }, h("small", null, "→"), tokenText(run.token(at.count)));
  return h(
    "section",
    { id: "tokens", class: "panel", "aria-label": "Tokens" },
    h("div", { class: "titles" }, h("h2", null, "Tokens"), h("span", { class: "muted" }, at.count)),
    run.steps > 0 && stepper(c),
    h("div", { class: "scroll" }, rows, next),
    h(
      "p",
      { class: "footnote" },
      weights ? "Orange: where the chosen token looks." : spaced && "A dot is a space.",
    ),
  );
}

function stepper({ run, at }) {
  const move = (sign, name, step) =>
    button(sign, () => goToStep(step), { "aria-label": name, disabled: step < 0 || step >= run.steps });
  return h(
    "div",
    { class: "stepper" },
    h("b", null, `Step ${at.step + 1} of ${run.steps}`),
    move("‹", "Previous step", at.step - 1),
    button(replay ? "Stop" : "Play", toggleReplay, { disabled: run.steps < 2 }),
    move("›", "Next step", at.step + 1),
  );
}
