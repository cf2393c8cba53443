// Find a job, to see its state or why it ended.

import { changeSettings, countSetting, settings } from "./address.js";
import { html, show } from "./dom.js";
import { endedJobTable } from "./ended-job-table.js";
import { processTable } from "./process-table.js";
import { jobOpener, recentJobs } from "./scheduled-jobs.js";
import { get } from "./server.js";
import { choice, note, pager, searchField } from "./widgets.js";

const PAGE_ROWS = 50;
const STATES = [
  ["ended", "Ended"],
  ["living", "Running"],
  ["all", "Both"],
];
const FIRST_PAGES = { living_from: null, ended_from: null, scheduled_from: null };

const isSearch = () => Boolean(settings().user || settings().node);

/** Unless the reader has chosen one list, a search covers both, because the job may or may not still run. */
function chosenState() {
  const { state } = settings();
  return STATES.some(([each]) => each === state) ? state : isSearch() ? "all" : "ended";
}

export function jobsView() {
  const [states, recent] = [html("div"), recentJobs()];
  const running = jobList("living", "Running", "No job is running.", async (query) => {
    const { processes, next_offset: next } = await get("processes", { ...query, state: "living", with_silent: true });
    return [processes.length > 0 && processTable(processes, { withGpu: true }), next];
  });
  const ended = jobList("ended", "Ended", "No job has ended yet.", async (query) => {
    const { jobs, next_offset: next } = await get("jobs", query);
    return [jobs.length > 0 && endedJobTable(jobs), next];
  });
  const choose = (state) => changeSettings({ state, ...FIRST_PAGES });
  const draw = () => show(states, choice("State", STATES, chosenState(), choose));

  const title = html("div", {}, html("h1", {}, "Jobs"), note("Open one that has ended to see why."));
  const searches = [searchField("user", "User", FIRST_PAGES), searchField("node", "Node", FIRST_PAGES)];
  const controls = html("div", { class: "controls" }, searches, states);
  const header = html("header", { class: "spread" }, title, jobOpener(), controls);
  const lists = [recent, running, ended];
  const element = html("div", { class: "page stack" }, header, ...lists.map((list) => list.element));
  return { title: "Jobs", element, load: () => Promise.all(lists.map((list) => list.load())).then(draw), draw };
}

/** `fetchPage` gives the table, or false if it has no rows, and the offset of the next page. */
function jobList(state, title, nothing, fetchPage) {
  const element = html("section", { class: "panel", "aria-label": title, hidden: true });
  const offsetName = `${state}_from`;

  async function load() {
    if (![state, "all"].includes(chosenState())) return void (element.hidden = true);
    const [{ user, node }, offset] = [settings(), countSetting(offsetName)];
    const [rows, next] = await fetchPage({ user_like: user, node_like: node, offset, limit: PAGE_ROWS });
    const none = offset ? "There are no more rows." : isSearch() ? "None matches this search." : nothing;
    element.hidden = false;
    show(element, html("h2", {}, title), rows || note(none), pager(offsetName, PAGE_ROWS, next));
  }

  return { element, load };
}
