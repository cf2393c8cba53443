// Find a job, to see its state or why it ended.

import { noteInAddress } from "./address.js";
import { html, show } from "./dom.js";
import { endedJobTable } from "./ended-job-table.js";
import { processTable } from "./process-table.js";
import { jobOpener, recentJobs } from "./scheduled-jobs.js";
import { get } from "./server.js";
import { choice, note } from "./widgets.js";

const PAGE = 50;

export function jobsView(query, refresh) {
  const filter = {
    state: query.state === "living" ? "living" : "ended",
    user: query.user ?? "",
    node: query.node ?? "",
  };
  let [offset, latestRequestId] = [0, 0];
  const [states, list] = [html("div"), html("section", { class: "panel" })];
  const recent = recentJobs();

  function setFilter(change, nextOffset = 0) {
    noteInAddress(Object.assign(filter, change));
    offset = nextOffset;
    refresh();
  }

  const input = (name, placeholder) => {
    const oninput = (event) => setFilter({ [name]: event.target.value.trim() });
    return html("input", {
      type: "search",
      placeholder,
      "aria-label": placeholder,
      maxlength: 253,
      value: filter[name],
      oninput,
    });
  };

  async function loadList() {
    const [requestId, ended] = [++latestRequestId, filter.state === "ended"];
    show(
      states,
      choice(
        "State",
        [
          ["ended", "Ended"],
          ["living", "Running"],
        ],
        filter.state,
        (state) => setFilter({ state }),
      ),
    );
    const names = { user: filter.user, node: filter.node };
    const answer = await get(ended ? "jobs" : "processes", { ...(ended ? names : filter), offset, limit: PAGE });
    const [rows, next] = [answer.jobs ?? answer.processes, answer.next_offset];
    if (requestId !== latestRequestId) return;
    const pageButton = (text, to) =>
      html("button", { type: "button", disabled: to == null, onclick: () => setFilter({}, to) }, text);
    const pages = html(
      "div",
      { class: "spread" },
      pageButton("Previous", offset ? offset - PAGE : null),
      pageButton("Next", next),
    );
    const none =
      filter.user || filter.node
        ? "No job matches. Names must be whole."
        : `No job ${ended ? "has ended yet" : "is running"}.`;
    show(
      list,
      rows.length ? (ended ? endedJobTable(rows) : processTable(rows, { withGpu: true })) : note(none),
      (offset > 0 || next != null) && pages,
    );
  }

  const title = html("div", {}, html("h1", {}, "Jobs"), note("Open one that has ended to see why."));
  const controls = html("div", { class: "controls" }, input("user", "User"), input("node", "Node"), states);
  const header = html("header", { class: "spread" }, title, jobOpener(), controls);
  return {
    title: "Jobs",
    element: html("div", { class: "page stack" }, header, recent.element, list),
    load: () => Promise.all([loadList(), recent.load(filter)]),
  };
}
