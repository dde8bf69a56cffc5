// Formats numbers and tokens for display.

const SIGNS = { " ": "·", "\n": "↵", "\t": "⇥" };

/** Formats a number to three significant figures, which is all that float16 holds. */
export function figure(value) {
  if (value === null || Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value < 0 ? "−∞" : "∞";
  const size = Math.abs(value);
  let written = value.toPrecision(3);
  if (size === 0) written = "0";
  else if (size < 0.001 || size >= 1e6) written = value.toExponential(1).replace("+", "");
  else if (size >= 999.5) written = whole(Number(written));
  return written.replaceAll("-", "−");
}

export function fixed(value, decimals = 2) {
  if (!Number.isFinite(value)) return figure(value);
  return value
    .toFixed(decimals)
    .replace(/^-(?=[0.]*$)/, "")
    .replace("-", "−");
}

export function signed(value, decimals = 2) {
  return fixed(value, decimals).replace(/^(?=[\d.]*[1-9])/, "+");
}

export function percent(share) {
  if (!Number.isFinite(share)) return "NaN";
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

/** Formats a probability. Softmax never gives exactly 0, so a stored 0 is shown as a very small number. */
export function likelihood(share) {
  return percent(share === 0 ? Number.MIN_VALUE : share);
}

export function whole(count) {
  return count.toLocaleString("en");
}

export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Formats a count with a decimal prefix, as in 124M, or with a unit, as in 73.7 kB. */
export function scaled(count, unit = "") {
  const rounded = Number(count.toPrecision(3));
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, rounded)) / 3));
  const prefix = (unit ? ["", "k", "M", "G", "T"] : ["", "K", "M", "B", "T"])[power];
  return `${Number((rounded / 1000 ** power).toPrecision(3))}${unit && " "}${prefix}${unit}`;
}

const escaped = (sign) => SIGNS[sign] ?? `\\u{${sign.codePointAt(0).toString(16)}}`;

/**
 * Escapes each character of a token that is invisible, that reorders its neighbours, or that looks like the
 * sign for a space.
 */
export function visible(text) {
  return text.replace(/[\p{C}\p{Z}·]|\ufe0f/gu, escaped) || "∅";
}

/** Escapes only the control characters of a text, and so leaves its spaces as they were typed. */
export function printable(text) {
  return text.replace(/(?![\u200c\u200d])\p{C}/gu, escaped);
}

export function quoted(text) {
  return `“\u2068${text}\u2069”`;
}
