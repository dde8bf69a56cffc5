// Saves a figure as an SVG file that stands alone.

import { button, h, patch, range } from "./dom.js";
import { quoted } from "./format.js";
import { box, drawing, label, shifted, textWidth } from "./marks.js";

const MARGIN = 24;

function wrapped(text, room) {
  const lines = [];
  for (const word of text.split(" ")) {
    if (lines.length && textWidth(`${lines.at(-1)} ${word}`, 13) <= room)
      lines.push(`${lines.pop()} ${word}`);
    else lines.push(word);
  }
  return lines;
}

/** Returns the end of a text, with ordinary spaces in place of the signs for them. */
function excerpt(tokens) {
  const words = range(tokens.count).map((token) => tokens.word(token));
  const text = words.some((word) => word.includes("·"))
    ? words.join("").replaceAll("·", " ")
    : words.join(" ");
  return text.length > 160 ? `…${[...text].slice(-160).join("")}` : text;
}

/** `figure` has the `name` of its element, a `title`, a `caption`, `marks`, and their size. */
export function saveFigure(c, { name, title, caption, marks, width, height }) {
  const room = Math.max(width, 320);
  const texts = c.run.paired ? [c.at.source, c.at.tokens] : [c.at.tokens];
  const input = texts.map((tokens) => quoted(excerpt(tokens))).join(" → ");
  const lines = wrapped(`${c.run.name} on ${input}. ${caption}`, room);
  const top = MARGIN + 38 + 18 * lines.length;
  const [wide, high] = [room + 2 * MARGIN, top + height + MARGIN];
  const holder = document.createElement("div");
  const content = [
    h("title", null, title),
    box(0, 0, wide, high, c.theme.paper),
    label(c, title, MARGIN, MARGIN + 8, { size: 18, bold: true, room }),
    lines.map((line, index) =>
      label(c, line, MARGIN, MARGIN + 32 + 18 * index, { size: 13, muted: true, room }),
    ),
    shifted(MARGIN, top, marks),
  ];
  patch(holder, [drawing(c, name, wide, high, content)]);
  // The drawing's own tooltips give the paths of the first layer, whichever is shown.
  for (const extra of holder.querySelectorAll(".hit, .cells, [data-path] > title")) extra.remove();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(
    new Blob([new XMLSerializer().serializeToString(holder.firstChild)], { type: "image/svg+xml" }),
  );
  link.download = `${`${c.run.name} ${title}`
    .toLowerCase()
    .match(/[\p{L}\p{N}]+/gu)
    .join("-")}.svg`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function saveButton(c, figure) {
  const name = `Save the ${figure.name === "stage" ? "view" : figure.name} as SVG`;
  return button("↓ SVG", () => saveFigure(c, figure), {
    class: "quiet",
    "aria-label": name,
    title: name,
    "data-save": figure.name,
  });
}
