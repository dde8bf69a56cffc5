// The live page: asks the server for a recording whenever the model, the prompt or the edits change.

import { button, h } from "./dom.js";
import { Run } from "./run.js";
import { app, redraw, show } from "./state.js";

const PAUSE = 350; // milliseconds without typing, before the prompt is sent
const EXAMPLES = {
  masked: "The capital of France is [MASK].",
  other: "The quick brown fox jumps over the lazy",
};

const form = { models: [], model: "", prompt: "", off: [], key: "", locked: false, problem: "", busy: false };
let [timer, request, askedLayer, shownModel] = [null, null, null, null];

async function ask(path, body, signal) {
  const headers = {
    "Content-Type": "application/json",
    ...(form.key && { Authorization: `Bearer ${form.key}` }),
  };
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    signal,
  });
  form.locked = response.status === 401;
  if (form.locked)
    throw new Error(form.key ? "The server did not accept that key." : "This server needs its API key.");
  if (response.ok) return response.json();
  // A proxy in between may refuse in its own words.
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The server answered with status ${response.status}.`);
}

/** Runs one request at a time: a newer one takes the place of the one under way. */
async function attempt(work) {
  request?.abort();
  const own = new AbortController();
  request = own;
  form.busy = true;
  redraw();
  try {
    await work(own.signal);
    form.problem = "";
  } catch (error) {
    if (own.signal.aborted) return;
    form.problem =
      error instanceof TypeError
        ? "The request did not reach the server. Check that it is running."
        : error.message;
  }
  form.busy = own !== request;
  redraw();
}

function update() {
  clearTimeout(timer);
  askedLayer = app.pinned.layer;
  // The selected layer is that of the model on show, and another model may not have it.
  const layer = form.model === shownModel ? app.run.number(askedLayer) : 0;
  const body = { model: form.model, prompt: form.prompt, off: form.off, layer };
  return attempt(async (signal) => {
    show(new Run(await ask("explore", body, signal)));
    shownModel = body.model;
    if (layer !== app.run.number(askedLayer)) askedLayer = null;
  });
}

function chooseModel(id) {
  const example =
    form.models.find((model) => model.id === id).head === "masked" ? EXAMPLES.masked : EXAMPLES.other;
  const untouched = !form.prompt || Object.values(EXAMPLES).includes(form.prompt);
  Object.assign(form, { model: id, off: [], prompt: untouched ? example : form.prompt });
  return update();
}

function toggle(name) {
  form.off = form.off.includes(name) ? form.off.filter((other) => other !== name) : [...form.off, name];
  return update();
}

export const live = {
  async connect() {
    await attempt(async (signal) => {
      form.models = (await ask("v1/models", undefined, signal)).data;
    });
    if (!form.problem && form.models.length) await chooseModel(form.models[0].id);
  },
  toggleHead: ({ site, head }) => toggle(`${site.mix}[${head}]`),
  append(text) {
    form.prompt += text;
    update();
  },
  /** A large run holds the values of only some layers, so selecting another layer sends a new request. */
  follow({ run, pinned }) {
    const missing = run.layers.length && !run.keptLayers.includes(pinned.layer);
    if (missing && !form.busy && askedLayer !== pinned.layer) update();
  },
  bar() {
    const onsubmit = (event) => {
      event.preventDefault();
      return form.locked || !form.models.length ? live.connect() : update();
    };
    const attributes = { id: "live", onsubmit, "aria-busy": String(form.busy) };
    const problem = h("p", { role: "alert", hidden: !form.problem }, form.problem);
    return h("form", attributes, form.locked ? keyFields() : promptFields(), problem);
  },
};

function keyFields() {
  const oninput = (event) => {
    form.key = event.target.value.trim();
  };
  return [
    h("input", {
      key: "key",
      type: "password",
      "aria-label": "API key",
      placeholder: "API key",
      autocomplete: "off",
      oninput,
    }),
    h("button", { class: "strong" }, "Connect"),
  ];
}

function promptFields() {
  const oninput = (event) => {
    form.prompt = event.target.value;
    clearTimeout(timer);
    if (form.prompt) timer = setTimeout(update, PAUSE);
    redraw();
  };
  const options = form.models.map(({ id }) => h("option", null, id));
  const off = form.off.map((name) =>
    button(`${name} ✕`, () => toggle(name), { class: "off", "aria-label": `Switch on ${name}` }),
  );
  return [
    h(
      "select",
      { "aria-label": "Model", value: form.model, onchange: (event) => chooseModel(event.target.value) },
      options,
    ),
    h("textarea", {
      key: "prompt",
      rows: 1,
      "aria-label": "Prompt",
      placeholder: "Type a prompt",
      spellcheck: "false",
      value: form.prompt,
      oninput,
    }),
    off,
  ];
}
