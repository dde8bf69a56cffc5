// The view of every head of every layer, as thumbnails on one scale.

import { firstTokenSwitch, kindChoice, notHeld } from "./choices.js";
import { clamp, h, range } from "./dom.js";
import { percent } from "./format.js";
import {
  box,
  columnTokens,
  heading,
  heatmap,
  label,
  nameRoom,
  outline,
  raster,
  rowTokens,
  shifted,
  spaced,
  tokenRoom,
} from "./marks.js";
import { legend } from "./notes.js";
import { pairChoice, ranking } from "./ranking.js";
import { kindOf } from "./run.js";
import { alignmentCaption, attentionReadout, firstTokenShare, headMatrix, hiddenKeys } from "./weights.js";

const TOP = 20;
const LINEAR = 20; // the height of a row that has no weights to show
const BESIDE = 300; // the least room for the enlarged head
const TITLES = {
  Encoder: "The encoder's attention",
  Decoder: "The decoder's attention",
  Cross: "Cross-attention",
};

export function attentionView(c) {
  const { run, at, theme } = c;
  const rows = run.sitesOf(kindOf(at.site)).filter((site) => site.linear || run.tensors.has(site.weights));
  const sites = rows.filter((site) => !site.linear);
  const title = run.paired ? TITLES[kindOf(at.site)] : "Every attention head";
  if (!sites.length) {
    const linear = run.sitesOf(kindOf(at.site)).every((site) => site.linear);
    const told =
      "Every layer has linear attention, which has no weights. The Head view shows what it has instead.";
    return { title, caption: linear ? told : notHeld(c, "any attention weights") };
  }
  const heads = Math.max(...sites.map((site) => site.heads));
  const names = rows.map((site) => run.siteName(site).replace("-attention", ""));
  const gutter = nameRoom(c, names) + 2;
  const roomy = c.width - gutter - BESIDE >= 36 * heads;
  const across = (c.width - gutter - (roomy ? BESIDE : 0)) / heads;
  const down = (c.height - 110 - LINEAR * (rows.length - sites.length)) / sites.length;
  const pitch = Math.floor(clamp(Math.min(across, Math.max(40, down)), 4, 104));
  const side = pitch - (pitch > 24 ? 4 : 2);
  const tops = [TOP];
  for (const site of rows) tops.push(tops.at(-1) + (site.linear ? LINEAR : Math.max(14, pitch)));
  const mixed = new Set(sites.map((site) => site.mask?.window ?? null)).size > 1;
  const scale = theme.rising("attention", hiddenKeys(at) ? 0.25 : 1);

  const thumbnail = (site, row, head) => {
    const [x, y] = [gutter + head * pitch, tops[row]];
    const selection = { path: site.weights, head };
    const chosen = site === at.site && head === at.head;
    const handlers = { point: () => selection, pick: () => ({ ...selection, view: "head" }) };
    return h(
      "g",
      { class: "cell", "data-site": site.scope, "data-head": head, ...handlers },
      box(x, y, pitch, pitch, "none", { "pointer-events": "all" }),
      raster(c, headMatrix(c, site, "weights", head), scale, x, y, side, side),
      outline(x, y, side, side, chosen ? theme.ink : theme.faint, chosen ? 2 : 0.6),
      site.edited.includes(head) &&
        h("path", {
          class: "off",
          d: `M${x} ${y}l${side} ${side}m0 ${-side}l${-side} ${side}`,
          stroke: theme.hues.removed,
          "stroke-width": 2.5,
        }),
    );
  };
  const linearRow = (site, y) =>
    h(
      "g",
      { class: "cell", "data-linear": site.scope, pick: () => ({ path: site.mix, view: "head" }) },
      box(gutter, y, Math.max(heads * pitch - 4, 190), LINEAR - 4, theme.ground, { rx: 3 }),
      label(c, "linear attention: no weights", gutter + 6, y + LINEAR / 2 - 2, { muted: true }),
    );
  const rowLabel = (site, row) => {
    const own = { anchor: "end", room: gutter - 10 };
    const kind = mixed && !site.linear && pitch >= 32 && (site.mask?.window ? "local" : "global");
    const y = (tops[row] + tops[row + 1]) / 2 - 2;
    return [
      label(c, names[row], gutter - 10, kind ? y - 7 : y, {
        ...own,
        bold: site === at.site,
        muted: site !== at.site,
      }),
      kind && label(c, kind, gutter - 10, y + 7, { ...own, muted: true, "font-style": "italic" }),
    ];
  };
  const bottom = tops.at(-1);
  const right = gutter + heads * pitch;
  const key = legend(c, scale, gutter, bottom + 8, "attention weight", {
    write: (share) => `${100 * share}%`,
    open: scale.high < 1,
  });
  const held = sites.includes(at.site);
  // The selected head is also shown large, beside the grid or under it, where there is room.
  const [left, top] = roomy ? [right + 20, 0] : [0, bottom + 22 + key.height];
  const spare = Math.min(c.width - left, c.height - top - 20);
  const large = held && spare > 230 ? enlarged(c, scale, spare) : null;
  const marks = [
    label(c, "Head", gutter - 10, 8, { anchor: "end", muted: true }),
    spaced(heads, pitch, at.site.linear ? null : at.head, 18).map((head) => {
      const style = { anchor: "middle", bold: head === at.head, muted: head !== at.head };
      return label(c, head, gutter + head * pitch + side / 2, 8, style);
    }),
    rows.map((site, row) => [
      rowLabel(site, row),
      site.linear ? linearRow(site, tops[row]) : range(site.heads).map((head) => thumbnail(site, row, head)),
    ]),
    key.marks,
    large && shifted(left, top, large.marks),
  ];
  const every = sites.flatMap((site) => range(site.heads).map((head) => [site, head]));
  const share = () =>
    percent(run.remember(["first", kindOf(at.site), at.count], () => firstTokenShare(c, every)));
  const told = at.site.cross
    ? alignmentCaption(c)
    : "In each square, a row is a token, and its colours show which tokens it reads from.";
  const caption = hiddenKeys(at)
    ? `The first token's column is hidden. Over all these heads, it takes ${share()} of the later tokens' attention.`
    : `${told} Click one to open it.`;
  return {
    title,
    caption,
    controls: [kindChoice(c), pairChoice(c), firstTokenSwitch(c), ranking(c)],
    marks,
    height: Math.max(bottom + 8 + key.height, large ? top + large.height : 0),
    readout: held
      ? attentionReadout(c)
      : at.site.linear && `${run.siteName(at.site)} has linear attention, and so no weights.`,
  };
}

function enlarged(c, scale, width) {
  const { site, head, queries, keys } = c.at;
  const matrix = headMatrix(c, site, "weights", head);
  const [room, first] = [tokenRoom(c), hiddenKeys(c.at)];
  const pitch = Math.min(44, (width - room - 10) / Math.max(queries.count, keys.count));
  const [x, y] = [room + 8, room + 30];
  const area = { x, y, width: pitch * matrix.columns, height: pitch * queries.count, name: "weights" };
  const cursor = [queries.chosen, c.at.key === null ? null : c.at.key - first];
  const marks = [
    heading(c, `${c.run.siteName(site)}, head ${head}`, x, 8, width - x),
    rowTokens(c, x - 8, y, pitch, room, queries),
    columnTokens(c, x, y - 6, pitch, room, first),
    heatmap(c, matrix, scale, {
      ...area,
      cursor,
      choose: (token, column) => ({ ...queries.select(token), key: first + column }),
    }),
  ];
  return { marks, height: y + area.height + 4 };
}
