// Says what the selected box does, what it costs, and how to name it in code.

import { cachedPath } from "./cache.js";
import { boxSelection } from "./diagram.js";
import { button, h } from "./dom.js";
import { scaled, whole } from "./format.js";
import { sequenceOf } from "./sequence.js";
import { pin } from "./state.js";
import { shownPath } from "./values.js";

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    pin({ notice: "Copied" });
  } catch {
    // A notebook's frame, or a page served without TLS, has no clipboard.
    getSelection().selectAllChildren(document.querySelector("#inspector code"));
    pin({ notice: document.execCommand("copy") ? "Copied" : "Selected" });
  }
}

export function inspectorPanel(c) {
  const { run, at, theme } = c;
  const subjects = {
    attention: at.site?.subject,
    head: at.site?.subject,
    cache: run.cache && cachedPath(run, at),
    experts: run.route(at),
  };
  const path = at.path ?? subjects[at.view] ?? shownPath(run, at);
  const entry = run.boxes.get(path);
  const byHead = entry.axes.length === 3 && entry.axes[1][1] === null;
  const name = byHead ? `${path}[${run.plane(path, at)}]` : path;
  const flops = entry.flops.reduce((sum, factor, power) => sum + factor * at.count ** power, 0);
  const links = entry.inputs.map((input) =>
    h("button", { type: "button", class: "link", pick: () => boxSelection(run, input) }, input),
  );
  const axes = entry.axes.map(([axis, size]) =>
    `${axis.replace("_", " ")} ${whole(size ?? sequenceOf(at, axis).count)}`.replaceAll(" ", "\u00a0"),
  );
  const facts = [
    ["shape", axes.join(" × ")],
    ...Object.entries(entry.settings).filter(([setting]) => !entry.axes.some(([axis]) => axis === setting)),
    entry.parameters && ["parameters", scaled(entry.parameters)],
    flops && ["cost here", scaled(flops, "FLOP")],
    links.length && ["reads", links],
  ];
  return h(
    "section",
    { id: "inspector", class: "panel scroll", "aria-label": "Inspector" },
    h(
      "div",
      { class: "titles" },
      h("span", { class: "swatch", style: `background:${theme.hues[entry.role]}` }),
      h("h2", null, entry.title),
      button(at.notice || "Copy", () => copy(name), { class: "quiet", title: "Copy the path" }),
    ),
    h("code", null, name),
    h("p", { class: "formula", hidden: !entry.formula }, entry.formula),
    h("p", null, entry.sentence),
    h(
      "dl",
      null,
      facts
        .filter(Boolean)
        .map(([term, value]) => [h("dt", null, term.replace("_", " ")), h("dd", null, value)]),
    ),
  );
}
