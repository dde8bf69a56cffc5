// Lays out the panels, and starts the page.

import { readAddress, selectionEntries, selectionIn, writeAddress } from "./address.js";
import { THEMES } from "./colours.js";
import { diagramPanel, diagramRoom, stripOwners } from "./diagram.js";
import { button, h, patch } from "./dom.js";
import { embedded } from "./embedded.js";
import { counted, scaled } from "./format.js";
import { inspectorPanel } from "./inspector.js";
import { keysCard, listenToKeys } from "./keys.js";
import { live } from "./live.js";
import { predictionsPanel } from "./predictions.js";
import { Run } from "./run.js";
import { stagePanel } from "./stage.js";
import { app, listenToPointer, pin, redraw, resolved, show } from "./state.js";
import { applyTheme, rememberedTheme, toggleTheme } from "./theme.js";
import { tokensPanel } from "./tokens.js";
import { goToStop, tourPanel, tourStops } from "./tour.js";

const root = document.getElementById("app");
// Figures are drawn at their size in pixels, so that their text never shrinks. These are measured after a draw.
let room = { width: 520, height: 480, side: 230 };
let followed = "";

function header(c) {
  const { run, at } = c;
  const counts = [...new Set(run?.sites.map((site) => site.heads))].sort((a, b) => a - b);
  const heads = counts.length && [...counts.slice(0, -1), counted(counts.at(-1), "head")].join(" or ");
  const facts = run && [
    `${scaled(run.parameters)} parameters`,
    run.paired && counted(run.encoderLayers, "encoder layer"),
    run.layers.length &&
      counted(run.layers.length - run.encoderLayers, run.paired ? "decoder layer" : "layer"),
    heads,
  ];
  const edits =
    !c.live && run.edits.length > 0 && h("span", { class: "off" }, `Edited: ${run.edits.join(", ")}`);
  return h(
    "header",
    null,
    h("h1", { title: run?.name }, c.live ? "Cutaway" : run.name),
    c.live ? live.bar() : h("p", { class: "muted" }, facts.filter(Boolean).join(" · "), edits),
    button("Take the tour", () => goToStop(0), { class: "strong", disabled: !run }),
    button("Keys", () => pin({ help: !at.help })),
    button(at.theme === "dark" ? "Light" : "Dark", () => toggleTheme(at)),
  );
}

function footer(c) {
  const { run } = c;
  const some = run.keptLayers.length < run.layers.length;
  const layers = some
    ? ` To save space, only ${run.keptNumbers.length === 1 ? "layer" : "layers"} ${run.keptNumbers.join(", ") || "none"} can be opened in full.`
    : "";
  return h(
    "footer",
    null,
    `Each box's strip shows its first values for ${stripOwners(c)}. All values are from this run: tensors in float16, good to three figures, and predictions in float32.${layers}`,
  );
}

function panels(c) {
  const { run, at } = c;
  const attributes = {
    class: [at.wide && "wide", run.paired && "paired"].filter(Boolean).join(" "),
    style: `--diagram:${diagramRoom(run, c.pinned)}px`,
    "aria-busy": String(Boolean(c.live) && live.outdated()),
    "data-spotlight": at.tour === null ? null : tourStops(run)[at.tour].panel,
  };
  const side = h("aside", null, predictionsPanel(c, room.side), inspectorPanel(c));
  return [
    h("main", attributes, tokensPanel(c), diagramPanel(c), stagePanel(c), side),
    at.tour === null ? footer(c) : tourPanel(c),
  ];
}

function render() {
  const [at, pinned] = [resolved(app.hover), resolved()];
  const c = { run: app.run, at, pinned, theme: THEMES[at.theme], live: !embedded.recording && live, ...room };
  applyTheme(c.theme);
  patch(
    root,
    h(
      "div",
      null,
      header(c),
      c.run
        ? panels(c)
        : h("p", { class: "waiting muted" }, "The diagram appears here once a model has run your prompt."),
      at.help && keysCard(),
    ).children,
  );
  return c;
}

function measured() {
  const [stage, side] = ["#stage .figure", "#predictions .scroll"].map((selector) =>
    root.querySelector(selector),
  );
  // The height comes from the whole panel, so that a longer caption does not resize the figure.
  const height = stage.parentNode.clientHeight - 190;
  return { width: Math.max(320, stage.clientWidth - 2), height, side: Math.max(160, side.clientWidth) };
}

app.draw = () => {
  const c = render();
  const selection = c.run ? selectionEntries(app.pinned, c.run) : [];
  writeAddress(c.live ? live.address(selection) : selection);
  if (!c.run) return;
  const now = measured();
  if (JSON.stringify(now) !== JSON.stringify(room)) {
    room = now;
    render();
  }
  const pinned = `${c.pinned.token} ${c.pinned.sourceToken} ${c.pinned.path} ${c.pinned.tour} ${room.width} ${room.height}`;
  if (followed !== pinned) {
    followed = pinned;
    for (const pressed of root.querySelectorAll(":is(#tokens, #diagram) [aria-pressed=true]"))
      reveal(pressed);
    for (const selector of (c.pinned.tour !== null && tourStops(c.run)[c.pinned.tour].quotes) || [])
      reveal(root.querySelector(selector));
  }
  if (c.live) live.follow(c);
};

/** Scrolls an element into view within its panel. scrollIntoView would also scroll the notebook. */
function reveal(element) {
  const scroller = element?.closest(".scroll");
  if (!scroller) return;
  const [inner, outer] = [element, scroller].map((each) => each.getBoundingClientRect());
  const hidden = (start, end) =>
    Math.min(inner[start] - outer[start] - 2, Math.max(0, inner[end] + 2 - outer[end])) /
    (scroller.currentCSSZoom ?? 1);
  scroller.scrollTop += hidden("top", "bottom");
  if (scroller.matches("#diagram *")) scroller.scrollLeft += hidden("left", "right");
}

listenToPointer();
listenToKeys();
addEventListener("resize", redraw);
app.pinned.theme = rememberedTheme();
const saved = embedded.recording && new Run(embedded.recording);
const followAddress = () =>
  saved ? show(saved, selectionIn(readAddress(), saved)) : live.open(readAddress());
addEventListener("hashchange", followAddress);
followAddress();
