// Building and updating the page. Text only ever becomes text nodes and attribute values.

const SVG_TAGS = new Set(["svg", "path", "line"]);

/** h("p.muted", {title: "…"}, child, …). Attributes and children that are false or null are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) node.setAttribute("class", classes.join(" ").trim());
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isShown(value)) node.setAttribute(name, value);
  }
  node.append(...rest.flat(2).filter(isShown));
  return node;
}

const isShown = (value) => value !== false && value != null && value !== "";

/** Changes only what differs, so that focus, selected text and scrolling survive a refresh. */
export function update(parent, children) {
  const wanted = children.flat().filter(isShown);
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) return parent.append(fresh);
    // A button must never come to stand for another action under the pointer.
    if (old.nodeName !== fresh.nodeName || old.dataset?.ask !== fresh.dataset?.ask) {
      return old.replaceWith(fresh);
    }
    if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
      return;
    }
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    update(old, [...fresh.childNodes]);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}
