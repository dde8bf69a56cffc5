// Describes elements as plain objects, and changes the document to match them.
// Text only ever becomes text nodes. Elements are reused, so focus and scrolling survive a redraw.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = /^(on[a-z]+|point|pick|value|checked|selected)$/;

export function h(tag, attributes, ...children) {
  const kept = children.flat(Infinity).filter((child) => child || child === 0);
  return { tag, attributes: attributes ?? {}, children: kept };
}

export function patch(parent, nodes) {
  let existing = parent.firstChild;
  for (const node of nodes) {
    const fits = existing?.nodeName.toLowerCase() === (node.tag?.toLowerCase() ?? "#text");
    const current = fits && existing.given?.key === node.attributes?.key ? existing : create(parent, node);
    if (!existing) parent.append(current);
    else if (current !== existing) existing.replaceWith(current);
    if (node.tag) update(current, node);
    else if (current.data !== String(node)) current.data = node;
    existing = current.nextSibling;
  }
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  const drawn = tag === "svg" || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(element, { attributes, children }) {
  const before = element.given ?? {};
  // `markup` is the drawing that Python made and escaped.
  if (attributes.markup === undefined) patch(element, children);
  else if (attributes.markup !== before.markup) element.innerHTML = attributes.markup;
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (value === before[name] || name === "markup" || name === "key") continue;
    if (PROPERTIES.test(name)) element[name] = value ?? null;
    else if (value === undefined || value === null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  element.given = attributes;
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

export function range(count, start = 0) {
  return Array.from({ length: Math.max(0, count) }, (_, index) => start + index);
}

export function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

/** The item with the highest score. */
export function best(items, score) {
  return items.reduce((leader, item) => (score(item) > score(leader) ? item : leader), items[0]);
}
