// A long table, one page at a time, because a browser needs seconds to draw thousands of rows.

import { changeSettings, countSetting } from "./address.js";
import { html, show } from "./dom.js";
import { whole } from "./format.js";
import { choice, note, pager, table } from "./widgets.js";

const PAGE_ROWS = 32;

/**
 * `selections` are [text, a function from all rows to those to show], and the reader chooses one of them.
 * `draw` takes the rows. The selection and the page are settings whose names begin with the title.
 */
export function pagedTable(title, columns, selections, keyOf) {
  const element = html("section", { class: "panel", "aria-label": title, hidden: true });
  const [selectionName, offsetName] = [title.toLowerCase(), `${title.toLowerCase()}_from`];
  const options = selections.map(([text], position) => [position, text]);
  const choose = (next) => changeSettings({ [selectionName]: next, [offsetName]: null });

  function draw(rows) {
    const [selected, offset] = [countSetting(selectionName), countSetting(offsetName)];
    const chosen = selections[selected]?.[1](rows) ?? rows;
    const page = chosen.slice(offset, offset + PAGE_ROWS);
    const end = offset + page.length;
    const position = page.length > 0 && `${whole(offset + 1)} to ${whole(end)} of ${whole(chosen.length)}`;
    const chooser = rows.length > 1 && choice("Show", options, selected, choose);
    element.hidden = !rows.length;
    show(
      element,
      html("header", { class: "spread" }, html("h2", {}, title), chooser),
      page.length ? table(columns, page, keyOf) : note(chosen.length ? "There are no more rows." : "None."),
      pager(offsetName, PAGE_ROWS, end < chosen.length ? end : null, position),
    );
  }

  return { element, draw };
}
