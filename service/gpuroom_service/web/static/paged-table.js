// A long table, one page at a time, because a browser needs seconds to draw thousands of rows.

import { html, show } from "./dom.js";
import { whole } from "./format.js";
import { choice, note, table } from "./widgets.js";

/**
 * `selections` are [text, a function from all rows to those to show], and the reader chooses one of them.
 * `draw` takes the rows. The reader's selection and page stay as they are.
 */
export function pagedTable(title, columns, { pageRows = 32, selections = [], remark } = {}) {
  const element = html("section", { class: "panel", "aria-label": title, hidden: true });
  let [rows, selected, offset] = [[], 0, 0];

  function go(nextSelected, nextOffset) {
    const chosen = selections[nextSelected]?.[1](rows) ?? rows;
    [selected, offset] = [nextSelected, nextOffset < chosen.length ? nextOffset : 0];
    const page = chosen.slice(offset, offset + pageRows);
    const button = (text, to) =>
      html("button", { type: "button", disabled: !chosen[to], onclick: () => go(selected, to) }, text);
    const options = selections.map(([text], position) => [position, text]);
    const chooser = options.length > 0 && rows.length > 1 && choice("Show", options, selected, (next) => go(next, 0));
    const pager = [
      button("Previous", offset - pageRows),
      note(`${whole(offset + 1)} to ${whole(offset + page.length)} of ${whole(chosen.length)}`),
      button("Next", offset + pageRows),
    ];
    element.hidden = !rows.length;
    show(
      element,
      html("header", { class: "spread" }, html("h2", {}, title), remark && note(remark), chooser),
      page.length ? table(columns, page) : note("None."),
      chosen.length > pageRows && html("div", { class: "spread" }, pager),
    );
  }

  return { element, draw: (next) => ((rows = next), go(selected, offset)) };
}
