// Building elements. Strings only ever become text nodes, so users' text cannot turn into markup.

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

/** `html("p.note", "text")`, or `html("a", {href}, "text")`. */
export const html = builder((tag) => document.createElement(tag));
export const svg = builder((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

function builder(create) {
  return (selector, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const element = create(tag);
    element.classList.add(...classes);
    return fill(element, children[0]?.constructor === Object ? children.shift() : {}, children);
  };
}

export const byId = (id) => document.getElementById(id);

/** Changes only what differs, so that a refresh keeps focus, selection and open details. */
export function show(id, ...children) {
  patchChildren(byId(id), fill(document.createDocumentFragment(), {}, children));
}

function patchChildren(parent, wanted) {
  const nodes = [...wanted.childNodes];
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
  nodes.forEach((node, place) => {
    const old = parent.childNodes[place];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) patch(old, node);
  });
}

function patch(old, node) {
  if (old.nodeName !== node.nodeName || !(node instanceof Element)) return old.replaceWith(node);
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  patchChildren(old, node);
}

/** A heading that starts with ">" marks a column of figures. */
export function table(headings, rows) {
  const cell = (tag, place, content) => html(headings[place].startsWith(">") ? `${tag}.figure` : tag, content);
  const head = headings.some((it) => it.length > 1) && headings.map((it, place) => cell("th", place, it.replace(">", "")));
  const body = rows.map((row) => html("tr", row.map((content, place) => cell("td", place, content))));
  return html("div.scrolls", html("table", head && html("thead", html("tr", head)), html("tbody", body)));
}

export const title = (text, ...beside) => html("header", html("h2", text), beside);
export const pill = (tone, text) => html(`span.pill.${tone}`, text);
export const notice = (tone, lead, text) => html(`p.notice.${tone}`, html("b", lead), text);
