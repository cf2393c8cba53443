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

/**
 * Make `parent` hold these children, changing only what differs, so that focus and selections survive a refresh.
 * An element with a `data-key` stays the same element when its neighbours come and go. So the focus, and a button
 * that is disabled while its request runs, stay with their row.
 */
export function show(parent, ...children) {
  const focused = document.activeElement;
  update(parent, nodes(children));
  // An element loses the focus when it is moved.
  if (document.activeElement !== focused && focused?.isConnected) focused.focus({ preventScroll: true });
}

const keyOf = (node) => node.getAttribute?.("data-key") ?? null;

function update(parent, wanted) {
  const present = Map.groupBy(parent.childNodes, keyOf);
  const placed = wanted.map((next) => {
    const old = present.get(keyOf(next))?.shift();
    if (old?.nodeName !== next.nodeName) {
      old?.remove();
      return next;
    }
    if (old.nodeType !== Node.TEXT_NODE) patchElement(old, next);
    else if (old.data !== next.data) old.data = next.data;
    return old;
  });
  for (const unused of present.values()) for (const old of unused) old.remove();
  let following = parent.firstChild;
  for (const node of placed) {
    if (node === following) following = node.nextSibling;
    else parent.insertBefore(node, following);
  }
}

function patchElement(old, next) {
  // The user controls `open`, and a running request controls the other two.
  const kept = old.hasAttribute("aria-busy") ? ["open", "aria-busy", "disabled"] : ["open"];
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && !kept.includes(name)) old.removeAttribute(name);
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
