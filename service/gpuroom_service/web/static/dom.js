// Build and update elements. A string only ever becomes a text node or an attribute, so no name can become markup.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (HANDLERS.includes(name)) element[name] = value;
    // The Content-Security-Policy refuses a style attribute, but not the same through the CSSOM.
    else if (name === "style") element.style.cssText = value;
    else if (name === "class" && Array.isArray(value)) element.setAttribute(name, value.filter(Boolean).join(" "));
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Make `parent` hold these children, changing only what differs, so that focus and selections survive a refresh. */
export function show(parent, ...children) {
  update(parent, nodes(children));
}

function update(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((next, at) => {
    const old = present[at];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old.nodeType !== Node.TEXT_NODE) patchElement(old, next);
    else if (old.data !== next.data) old.data = next.data;
  });
  for (const old of present.slice(wanted.length)) old.remove();
}

function patchElement(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open") old.removeAttribute(name); // the user controls `open`
  }
  for (const name of next.getAttributeNames()) {
    const value = next.getAttribute(name);
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) if (old[name] !== next[name]) old[name] = next[name];
  update(old, [...next.childNodes]);
}
