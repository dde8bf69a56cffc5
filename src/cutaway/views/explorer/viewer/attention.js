// The view of every head of every layer, as thumbnails on one scale.

import { firstTokenSwitch, kindChoice, notHeld } from "./choices.js";
import { clamp, h, range } from "./dom.js";
import { percent } from "./format.js";
import {
  box,
  colourBar,
  columnTokens,
  heading,
  heatmap,
  label,
  outline,
  raster,
  rowTokens,
  shifted,
  textWidth,
  tokenRoom,
} from "./marks.js";
import { kindOf } from "./run.js";
import { alignmentCaption, attentionReadout, firstTokenShare, headMatrix, hiddenKeys } from "./weights.js";

const TOP = 20;
const BESIDE = 300; // the least room for the enlarged head
const TITLES = {
  Encoder: "The encoder's attention",
  Decoder: "The decoder's attention",
  Cross: "Cross-attention",
};

export function attentionView(c) {
  const { run, at, theme } = c;
  const sites = run.sitesOf(kindOf(at.site)).filter((site) => run.tensors.has(site.weights));
  const title = run.paired ? TITLES[kindOf(at.site)] : "Every attention head";
  if (!sites.length) return { title, caption: notHeld(c, "any attention weights") };
  const heads = Math.max(...sites.map((site) => site.heads));
  const names = sites.map((site) => run.siteName(site).replace("-attention", ""));
  const gutter = Math.min(120, 10 + Math.ceil(Math.max(...names.map((name) => textWidth(name, 12, true)))));
  const roomy = c.width - gutter - BESIDE >= 36 * heads;
  const across = (c.width - gutter - (roomy ? BESIDE : 0)) / heads;
  const pitch = Math.floor(clamp(Math.min(across, Math.max(40, (c.height - 76) / sites.length)), 12, 104));
  const side = pitch - (pitch > 24 ? 4 : 2);
  const scale = theme.rising("attention", hiddenKeys(at) ? 0.25 : 1);

  const thumbnail = (site, row, head) => {
    const [x, y] = [gutter + head * pitch, TOP + row * pitch];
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
  const bottom = TOP + sites.length * pitch;
  const right = gutter + heads * pitch;
  const held = sites.includes(at.site);
  // The selected head is also shown large, beside the grid or under it, where there is room.
  const [left, top] = roomy ? [right + 20, 0] : [0, bottom + 52];
  const spare = Math.min(c.width - left, c.height - top - 20);
  const large = held && spare > 230 ? enlarged(c, scale, spare) : null;
  const marks = [
    label(c, "Head", gutter - 10, 8, { anchor: "end", muted: true }),
    range(heads).map((head) => {
      const style = { anchor: "middle", bold: head === at.head, muted: head !== at.head };
      return (pitch >= 18 || head % 2 === 0) && label(c, head, gutter + head * pitch + side / 2, 8, style);
    }),
    sites.map((site, row) => [
      label(c, names[row], gutter - 10, TOP + row * pitch + side / 2, {
        anchor: "end",
        room: gutter - 10,
        bold: site === at.site,
        muted: site !== at.site,
      }),
      range(site.heads).map((head) => thumbnail(site, row, head)),
    ]),
    colourBar(c, scale, gutter, bottom + 8, 160, {
      write: (share) => `${100 * share}%`,
      open: scale.high < 1,
    }),
    label(c, "attention weight", gutter + 172, bottom + 12, { muted: true }),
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
    controls: [kindChoice(c), firstTokenSwitch(c)],
    marks,
    height: Math.max(bottom + 38, large ? top + large.height : 0),
    readout: held && attentionReadout(c),
  };
}

function enlarged(c, scale, width) {
  const { site, head, queries, keys } = c.at;
  const matrix = headMatrix(c, site, "weights", head);
  const [room, first] = [tokenRoom(c, 72), hiddenKeys(c.at)];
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
