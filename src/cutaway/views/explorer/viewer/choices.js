// The controls that several views share.

import { button, h, range } from "./dom.js";
import { kindOf } from "./run.js";
import { pin } from "./state.js";

/** A row of buttons of which one is pressed. `options` are [value, label]. */
export function choice(name, field, options, chosen) {
  const buttons = options.map(([value, text]) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(value === chosen), point: () => ({ [field]: value }) },
      text,
    ),
  );
  return h(
    "span",
    { class: typeof chosen === "string" ? "choice worded" : "choice", role: "group", "aria-label": name },
    h("span", { class: "muted" }, name),
    buttons,
  );
}

export function headChoice(c) {
  const heads = range(c.at.site.heads).map((head) => [head, head]);
  return choice("Head", "head", heads, c.pinned.head);
}

/** Chooses among an encoder-decoder's three attentions, in the same layer. */
export function kindChoice({ run, pinned }) {
  const options = ["Encoder", "Decoder", "Cross"].flatMap((kind) => {
    const site = kind === kindOf(pinned.site) ? pinned.site : run.siteOf(kind, pinned.layer);
    return site ? [[site.subject, kind]] : [];
  });
  return run.paired && choice("Attention", "path", options, pinned.site.subject);
}

export function firstTokenSwitch(c) {
  const attributes = {
    type: "checkbox",
    checked: c.at.hideFirst,
    onchange: () => pin({ hideFirst: !c.at.hideFirst }),
  };
  return (
    c.at.keys.count > 1 && h("label", { class: "group" }, h("input", attributes), "Hide the first token")
  );
}

export function headSwitch(c) {
  const off = c.pinned.site.edited.includes(c.pinned.head);
  const text = `Switch head ${c.pinned.head} ${off ? "on" : "off"}`;
  return (
    c.live &&
    button(text, () => c.live.switchOff(`${c.pinned.site.mix}[${c.pinned.head}]`, !off), { class: "strong" })
  );
}

/** Returns the message that a view shows in place of values that the page does not hold. */
export function notHeld(c, what) {
  if (c.live) return c.live.failed() ? `The page could not fetch ${what}.` : `Fetching ${what}…`;
  const held = c.run.keptNumbers.join(", ") || "none";
  return `This page does not hold ${what}. Layers that it holds whole: ${held}. Choose others with --layers.`;
}
