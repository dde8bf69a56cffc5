// Colour scales, and matrices painted with them.

import { clamp } from "./dom.js";
import { embedded } from "./embedded.js";

// The fractions of a scale's range at which its colours are placed. They are uneven, so that small values are
// easier to tell apart.
const STOPS = [0, 0.15, 0.5, 1];
const RAMPS = {
  light: {
    positive: ["#f5f6f8", "#fbd9c8", "#ec8a62", "#bd3413"],
    negative: ["#f5f6f8", "#cfe1f3", "#68a3d8", "#1259a6"],
    attention: ["#f8f6f3", "#fdd3a2", "#ee801c", "#6e2803"],
    probability: ["#f5f6f8", "#d8d9fb", "#a3a2f2", "#3f33c0"],
    routing: ["#f5f6f8", "#c3df86", "#86b32b", "#3d5c05"],
    clipped: ["#06214a", "#4a0a00"],
  },
  dark: {
    positive: ["#1c212c", "#4d2d2b", "#b4533b", "#ff9a78"],
    negative: ["#1c212c", "#203a5a", "#2f70b5", "#7cc0ff"],
    attention: ["#1e212a", "#6a3a17", "#dd771c", "#ffe3bd"],
    probability: ["#1c212c", "#31345f", "#5354b5", "#c3c5ff"],
    routing: ["#1c212c", "#35481c", "#5f8518", "#c9ec7c"],
    clipped: ["#c4fbff", "#ffec8f"],
  },
};

const channels = (hex) => [1, 3, 5].map((at) => Number.parseInt(hex.slice(at, at + 2), 16));

function shades(ramp) {
  const colours = ramp.map(channels);
  return Array.from({ length: 256 }, (_, level) => {
    const stop = Math.max(
      1,
      STOPS.findIndex((share) => share >= level / 255),
    );
    const along = (level / 255 - STOPS[stop - 1]) / (STOPS[stop] - STOPS[stop - 1]);
    return colours[stop].map((end, channel) =>
      Math.round(end * along + colours[stop - 1][channel] * (1 - along)),
    );
  });
}

function makeTheme(name) {
  const { clipped, ...ramps } = RAMPS[name];
  const tables = Object.fromEntries(Object.entries(ramps).map(([kind, ramp]) => [kind, shades(ramp)]));
  const [below, above] = clipped.map(channels);
  const level = (share) => Math.round(255 * clamp(share, 0, 1));
  const palette = embedded.style.palettes[name];
  // A scale gives [red, green, blue] for a value, or nothing for one that is not finite.
  const scale = (kind, low, high, colour) => ({
    key: `${name} ${kind} ${high}`,
    low,
    high,
    colour: (value) => (Number.isFinite(value) ? colour(value) : undefined),
  });
  return {
    ...palette,
    name,
    faint: palette.hues.same,
    ground: ramps.positive[0],
    positive: ramps.positive[3],
    negative: ramps.negative[3],
    rising: (kind, high = 1) => scale(kind, 0, high, (value) => tables[kind][level(value / high)]),
    diverging: (limit) =>
      scale("diverging", -limit, limit, (value) => {
        if (Math.abs(value) > limit) return value < 0 ? below : above;
        return (value < 0 ? tables.negative : tables.positive)[level(Math.abs(value) / limit)];
      }),
  };
}

export const THEMES = { light: makeTheme("light"), dark: makeTheme("dark") };

export function css(colour) {
  return colour ? `rgb(${colour.join(",")})` : "none";
}

/** Returns black or white, whichever contrasts more with `colour`. That is always at least 4.5:1. */
export function inkOn(colour, theme) {
  if (!colour) return theme.ink;
  const [red, green, blue] = colour.map((byte) => ((byte / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.179 ? "#000" : "#fff";
}

const canvas = document.createElement("canvas");

/** Paints a PNG of at most `high` × `wide` pixels. A pixel with several cells shows the largest magnitude. */
export function paint({ rows, columns, at }, scale, high, wide) {
  const [height, width] = [clamp(Math.floor(high), 1, rows), clamp(Math.floor(wide), 1, columns)];
  const shown = new Float64Array(height * width).fill(Number.NaN);
  for (let row = 0; row < rows; row++) {
    const line = Math.floor((row * height) / rows) * width;
    for (let column = 0; column < columns; column++) {
      const [value, pixel] = [at(row, column), line + Math.floor((column * width) / columns)];
      if (Number.isFinite(value) && !(Math.abs(shown[pixel]) >= Math.abs(value))) shown[pixel] = value;
    }
  }
  const image = new ImageData(width, height);
  shown.forEach((value, pixel) => {
    const colour = scale.colour(value);
    if (!colour) return;
    image.data.set(colour, 4 * pixel);
    image.data[4 * pixel + 3] = 255;
  });
  Object.assign(canvas, { width, height });
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
  return canvas.toDataURL();
}
