// The small parts that several views share.

import { changeSettings, countSetting, settings } from "./address.js";
import { html, show } from "./dom.js";

export const panel = (title, ...body) => html("section", { class: "panel" }, title && html("h2", {}, title), body);

export const note = (...text) => html("p", { class: "note" }, text);

export const pill = (text, tone) => html("span", { class: ["pill", tone] }, text);

export const field = (label, control) => html("label", { class: "field" }, html("span", {}, label), control);

/** `figures` are [label, value, remark, tone]. */
export function figureRow(figures) {
  const entries = figures.map(([label, value, remark, tone]) =>
    html(
      "div",
      {},
      html("dt", {}, label),
      html("dd", { class: ["value", tone] }, value),
      remark && html("dd", { class: "remark" }, remark),
    ),
  );
  return html("dl", { class: "figures" }, entries);
}

/** `columns` are [heading, a function from a row to its cell, class]. A row's `id` keeps the focus with that row. */
export function table(columns, rows, keyOf = (row) => row.id) {
  const headings = columns.map(([heading, , kind]) => html("th", { scope: "col", class: kind }, heading));
  // On a phone, two columns of sentences would each be a few letters wide, so the cells go below each other.
  const stacks = columns.filter(([, , kind]) => kind === "wrapped").length > 1;
  const cells = (row) =>
    columns.map(([heading, cell, kind]) => html("td", { class: kind, "data-heading": stacks && heading }, cell(row)));
  const body = rows.map((row) => html("tr", { "data-key": keyOf(row) }, cells(row)));
  const whole = html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, body));
  return html("div", { class: ["scroller", stacks && "stacks"] }, whole);
}

/** Previous and Next. The setting `name` holds the number of rows to skip. `nextOffset` is null on the last page. */
export function pager(name, pageRows, nextOffset, position) {
  const offset = countSetting(name);
  const button = (text, to) =>
    html("button", { type: "button", disabled: to == null, onclick: () => changeSettings({ [name]: to }) }, text);
  const previous = button("Previous", offset ? Math.max(0, offset - pageRows) : null);
  const parts = [previous, position && note(position), button("Next", nextOffset)];
  return (offset > 0 || nextOffset != null) && html("div", { class: "spread", "data-key": "pager" }, parts);
}

/** It edits the setting `name`. `firstPages` are the settings that each change also makes. */
export function searchField(name, placeholder, firstPages) {
  const oninput = (event) => changeSettings({ [name]: event.target.value.trim(), ...firstPages });
  const value = settings()[name];
  return html("input", { type: "search", placeholder, "aria-label": placeholder, maxlength: 253, value, oninput });
}

/** A row of buttons, of which at most one is pressed. `options` are [value, text]. */
export function choice(label, options, current, choose) {
  const buttons = options.map(([value, text]) =>
    html("button", { type: "button", "aria-pressed": String(value === current), onclick: () => choose(value) }, text),
  );
  return html("div", { class: "choice", role: "group", "aria-label": label }, buttons);
}

/** Set the options of a <select>, and keep its current selection. */
export function setOptions(select, anything, names, chosen = select.value) {
  const all = chosen && !names.includes(chosen) ? [chosen, ...names] : names;
  const options = all.map((name) => html("option", { value: name }, name));
  show(select, html("option", { value: "" }, anything), options);
  select.value = chosen;
}

export function commandBox(command) {
  const button = html("button", { type: "button", onclick: (event) => copy(event.currentTarget) }, "Copy");
  const words = command.split(" ").map((word, position) => [position > 0 && " ", html("span", {}, word)]);
  return html("div", { class: "command" }, html("code", {}, words), button);
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // On plain http there is no clipboard API.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

/** The server's sentences mark commands with backticks. */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((piece, position) => (position % 2 ? html("code", {}, piece) : piece));

export const bullets = (lines) =>
  html(
    "ul",
    { class: "bullets" },
    lines.map((line) => html("li", {}, prose(line))),
  );
