// The words around a figure. Each wraps to the room that it has, and so returns its `marks` and their `height`.

import { colourBar, label, SMALL, textWidth } from "./marks.js";

const BAR = 160;

/** Breaks a text into lines: between words, or inside a word that is longer than a line. */
function wrapped(text, room, size, bold) {
  const fits = (line) => textWidth(line, size, bold) <= room;
  const lines = [""];
  for (const word of text.split(" ")) {
    const pieces = fits(word) ? [word] : [...word];
    pieces.forEach((piece, index) => {
      const longer = lines.at(-1) + (index || !lines.at(-1) ? "" : " ") + piece;
      if (fits(longer)) lines[lines.length - 1] = longer;
      else lines.push(piece);
    });
  }
  return lines;
}

/** `y` is the middle of the first line. */
export function paragraph(c, text, x, y, room, style = { muted: true }) {
  const { size = SMALL, bold } = style;
  const lines = wrapped(text, room, size, bold);
  const marks = lines.map((line, index) => label(c, line, x, y + (size + 5) * index, style));
  return { marks, height: (size + 5) * lines.length };
}

/** A colour bar, with a note beside it or, in a narrow figure, under it. */
export function legend(c, scale, x, y, note, options) {
  const beside = x + BAR + 20 + textWidth(note) <= c.width;
  const words = beside
    ? paragraph(c, note, x + BAR + 20, y + 4, Infinity)
    : paragraph(c, note, x, y + 36, c.width - x);
  return {
    marks: [colourBar(c, scale, x, y, BAR, options), words.marks],
    height: beside ? 30 : 30 + words.height,
  };
}

/** A row of large numbers, each under its name. It starts at `left` if there is room for that. */
export function facts(c, named, left) {
  const entries = Object.entries(named);
  const needs = entries.map(([name, value]) => Math.max(textWidth(name), textWidth(value, 15, true)));
  const spare = c.width - needs.reduce((sum, need) => sum + need, 0);
  const start = spare - left >= 16 * needs.length ? left : 0;
  const gap = Math.max(14, Math.min(64, (spare - start) / needs.length));
  let [x, y] = [start, 0];
  const marks = entries.map(([name, value], index) => {
    if (x + needs[index] > c.width) [x, y] = [start, y + 42];
    const own = [
      label(c, name, x, y + 7, { muted: true }),
      label(c, value, x, y + 25, { size: 15, bold: true, "data-statistic": name }),
    ];
    x += needs[index] + gap;
    return own;
  });
  return { marks, height: y + 44 };
}
