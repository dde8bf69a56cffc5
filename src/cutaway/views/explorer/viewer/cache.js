// The view of the KV cache, which gains a row with each step of generation. cache.py counts its figures.

import { headChoice, notHeld } from "./choices.js";
import { clamp, h, range } from "./dom.js";
import { counted, figure, quoted, scaled } from "./format.js";
import { box, colourBar, heatmap, label, outline, rowTokens, shifted, tokenRoom } from "./marks.js";
import { facts, paragraph } from "./notes.js";
import { kindOf } from "./run.js";
import { keysOf } from "./sequence.js";
import { statistics } from "./tensor.js";
import { matrixOf } from "./values.js";
import { isSeen } from "./weights.js";

/** The attention whose cache is shown. An encoder has none, so the decoder's stands in. */
function cachedSite(run, at) {
  return kindOf(at.site) === "Decoder" ? at.site : run.siteOf("Decoder", at.layer);
}

/** The box that the view is mainly about. */
export function cachedPath(run, at) {
  const site = cachedSite(run, at);
  return site.cached[0] ?? site.mix;
}

function cachedNames(site) {
  return (site.latent ? ["Latent", "Shared key"] : ["Keys", "Values"]).slice(0, site.cached.length);
}

function cachedColour({ theme }, site, index) {
  return theme.hues[(site.latent ? ["attention", "key"] : ["key", "value"])[index]];
}

/** Whether a layer still needs a token. One that has left the window is dropped. */
function isKept({ at }, site, token) {
  return site.cross || isSeen(site, at.count - 1, token);
}

function explanation({ at }, site) {
  if (site.linear)
    return "This layer has linear attention. It keeps no keys or values, only a state of fixed size that each token overwrites.";
  const what = site.latent ? "latents" : "keys and values";
  const { span, window } = site.mask;
  return [
    at.step
      ? `Only the newest token is computed. It reads the earlier ${what} from the cache, and adds its own.`
      : `Reading the prompt fills the cache with its tokens' ${what}, so that no later step computes them again.`,
    site.latent && "Every head's keys and values are made from them.",
    window &&
      `This layer keeps only ${span === "chunks" ? "the current chunk of" : "the last"} ${counted(window, "token")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

export function cacheView(c) {
  const { run, at } = c;
  const [site, cross] = [cachedSite(run, at), run.siteOf("Cross", at.layer)];
  const room = run.prompt + Math.max(0, run.steps - 1);
  const fresh = at.step ? at.count - 1 : 0; // the first token that this step computes
  const gutter = Math.max(site.latent ? 74 : 52, tokenRoom(c) + 8);
  const above = totals(c, gutter);
  const notes = [];
  let bottom = above.height + 64;
  for (const note of run.cache.notes) {
    const said = paragraph(c, note, 0, bottom, c.width);
    notes.push(h("g", { class: "note" }, said.marks));
    bottom += said.height;
  }
  const top = bottom + 30;
  const pitch = clamp(
    (c.height - top - (cross ? 136 : 64)) / (room + at.source.count),
    Math.min(cross ? 6 : 13, 320 / Math.max(room, at.source.count)),
    24,
  );
  const growing = run.tensor(site.cached[0]) && cachedRows(c, site, { gutter, top, pitch, room, fresh });
  // The source's keys and values are all new in the first step, and none is after it.
  const whole = {
    gutter,
    top: (growing?.bottom ?? bottom) + 30,
    pitch,
    room: at.source.count,
    fresh: at.step && at.source.count,
  };
  const fixed = cross && run.tensor(cross.key) && cachedRows(c, cross, whole);
  const told = [
    explanation(c, site),
    cross && "Cross-attention's come from the source, once, and never grow.",
    !growing && !site.linear && notHeld(c, "this layer's cache"),
  ];
  return {
    title: `KV cache, ${run.siteName(site).toLowerCase()}`,
    caption: told.filter(Boolean).join(" "),
    controls: !site.linear && !site.latent && headChoice(c),
    marks: [
      above.marks,
      shifted(
        0,
        above.height + 8,
        site.linear ? state(c, site, gutter) : growth(c, site, gutter, room, fresh),
      ),
      notes,
      growing?.marks,
      fixed?.marks,
    ],
    height: (fixed || growing)?.bottom ?? bottom,
    readout: (at.site.cross && at.path && fixed ? fixed : growing)?.readout,
  };
}

/** Draws what one attention caches, side by side, with `room` rows, of which those from `fresh` on are new. */
function cachedRows(c, site, { gutter, top, pitch, room, fresh }) {
  const { run, at, theme } = c;
  const tokens = keysOf(at, site);
  const width = Math.floor((c.width - gutter - 52) / 2);
  const sides = cachedNames(site).map((title, index) => {
    const path = site.cached[index];
    const all = matrixOf(run, path, at);
    // The scale is that of the last step, so that a cached row keeps its colours.
    const { limit, beyond } = run.remember(["cache", all.key], () =>
      statistics(room, all.columns, all.at, 0.01),
    );
    const kept = (token, column) => (isKept(c, site, token) ? all.at(token, column) : Number.NaN);
    const matrix = { ...all, key: `${all.key} cached`, at: kept };
    const [scale, x] = [theme.diverging(limit), gutter + index * (width + 14)];
    const name = `${site.cross ? "source-" : ""}${title.toLowerCase().replace(/s$/, "")}`;
    const cells = {
      x,
      y: top,
      width,
      height: pitch * tokens.count,
      cursor: [tokens.chosen, at.column],
      name,
    };
    const owner = run.paired && { path, inside: false };
    const full = site.cross
      ? `The source's ${title.toLowerCase()}`
      : `${title}${site.latent ? "" : `, KV head ${all.plane}`}`;
    const short = site.cross ? `Source ${title.toLowerCase()}` : title;
    const marks = [
      box(x, top - 19, 10, 10, cachedColour(c, site, index), { rx: 2 }),
      label(c, width >= 145 ? full : short, x + 14, top - 14, { size: 13, bold: true }),
      tokens.count < room &&
        outline(x, top + cells.height + 2, width, pitch * (room - tokens.count) - 2, theme.faint, 1, {
          "stroke-dasharray": "4 3",
        }),
      heatmap(c, matrix, scale, {
        ...cells,
        choose: (token, column) => ({ ...tokens.select(token), column, ...owner }),
      }),
      colourBar(c, scale, x + 10, top + pitch * room + 12, Math.min(160, width - 20), {
        clipped: beyond > 0,
      }),
    ];
    const column = at.column ?? 0;
    const reading = column < all.columns && [
      `, ${name.replace("source-", "")} `,
      h("b", null, figure(all.at(tokens.chosen, column))),
    ];
    return { marks, reading };
  });
  const edge = gutter + sides.length * (width + 14) - 9;
  const marks = [
    h("g", null, rowTokens(c, gutter - 8, top, pitch, gutter - 8, tokens)),
    sides.map((side) => h("g", null, side.marks)),
    fresh < tokens.count && [
      box(edge, top + fresh * pitch, 3, (tokens.count - fresh) * pitch, theme.stream),
      label(c, "new", edge + 6, top + ((fresh + tokens.count) / 2) * pitch, {
        bold: true,
        fill: theme.stream,
      }),
    ],
  ];
  const readout = isKept(c, site, tokens.chosen)
    ? [`${quoted(tokens.word())}: in column ${at.column ?? 0}`, sides.map((side) => side.reading)]
    : `${quoted(tokens.word())} has left this layer's window, and is no longer kept.`;
  return { marks, readout, bottom: top + pitch * room + 44 };
}

function totals(c, left) {
  const { run, at } = c;
  const { type, bytes, flops, uncachedFlops } = run.cache;
  const named = {
    "tokens read": run.paired ? `${at.count} + ${at.source.count}` : String(at.count),
    [`size in ${type}`]: scaled(bytes[at.step], "B"),
    [at.step ? "this step costs" : "the prompt costs"]: scaled(flops[at.step], "FLOP"),
    "with no cache": scaled(uncachedFlops[at.step], "FLOP"),
  };
  return facts(c, named, left);
}

/** Draws a linear layer's state, which is one block however many tokens it has read. */
function state(c, site, left) {
  const [, size] = c.run.boxes.get(site.value).axes.at(-1);
  return [
    label(c, "State", left - 8, 20, { anchor: "end", muted: true }),
    box(left, 0, 200, 40, c.theme.hues.attention, { rx: 4, "fill-opacity": 0.25 }),
    label(c, `${counted(site.heads, "head")} × ${site.size} × ${size}`, left + 100, 20, {
      anchor: "middle",
      size: 13,
      "data-state": site.scope,
    }),
  ];
}

/** Draws the cache's growth, as a slot for each token that it will read. */
function growth(c, site, left, room, fresh) {
  const { at, theme } = c;
  const pitch = Math.min(48, (c.width - left) / room);
  const names = cachedNames(site);
  const slots = range(room).map((token) => {
    const [x, width] = [left + token * pitch, pitch - Math.min(3, pitch / 4)];
    if (token >= at.count) return outline(x, 0, width, 40, theme.faint, 1, { rx: 2 });
    if (!isKept(c, site, token)) return box(x, 0, width, 40, "url(#hatch-stage)", { "data-dropped": token });
    const style = { rx: 2, "fill-opacity": token >= fresh ? 1 : 0.4 };
    return h(
      "g",
      { class: "cell", "data-slot": token, point: () => ({ token }) },
      names.map((_, index) => box(x, 21 * index, width, 19, cachedColour(c, site, index), style)),
    );
  });
  return [
    names.map((name, index) => label(c, name, left - 8, 10 + 21 * index, { anchor: "end", muted: true })),
    h("g", null, slots),
  ];
}
