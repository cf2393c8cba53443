// Open the view that the address names, refresh it regularly, and show a warning when its data is stale.
//
// A view is a function of (query, refresh, ...the parts of its address). It returns {title, element, load}: `load`
// fetches and draws, and `refresh` requests an immediate `load`.

import { readAddress } from "./address.js";
import { alertsView } from "./alerts-view.js";
import { clusterView } from "./cluster-view.js";
import { show } from "./dom.js";
import { clockSecond, duration } from "./format.js";
import { gpuView } from "./gpu-view.js";
import { jobView } from "./job-view.js";
import { jobsView } from "./jobs-view.js";
import { processView } from "./process-view.js";
import { runView } from "./run-view.js";
import { Outage, Refusal, keepToken, loadServerInfo, nowS, session } from "./server.js";
import { signInView } from "./sign-in-view.js";
import { startTheme } from "./theme.js";
import { usageView } from "./usage-view.js";
import { prose } from "./widgets.js";

const REFRESH_MS = 2500;
const STALE_MS = 10_000;
// Each view, the tab that it belongs to, and how many parts follow its name in the address.
const VIEWS = new Map([
  ["", [clusterView, "cluster", 0]],
  ["gpu", [gpuView, "cluster", 2]],
  ["alerts", [alertsView, "alerts", 0]],
  ["jobs", [jobsView, "jobs", 0]],
  ["job", [jobView, "jobs", 1]],
  ["process", [processView, "jobs", 1]],
  ["run", [runView, "jobs", 1]],
  ["usage", [usageView, "usage", 0]],
  ["sign-in", [signInView, null, 0]],
]);

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let [view, locked, latestRequestId, timer] = [null, false, 0, null];
let [answered, outage, refusal] = [null, null, null];

function open() {
  const { parts, query } = readAddress();
  const [name, ...rest] = parts;
  const [make, tab] = VIEWS.get(VIEWS.get(name)?.[2] === rest.length ? name : "");
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.view === tab ? "page" : null;
  locked = false;
  mount(make(query, refresh, ...rest));
  refresh();
}

function mount(next) {
  const first = !view;
  [view, refusal] = [next, null];
  document.title = `${view.title} · gpuroom`;
  main.replaceChildren(view.element);
  scrollTo(0, 0);
  if (!first) (main.querySelector("input[type=password]") ?? main).focus({ preventScroll: true });
}

async function refresh() {
  const [requestId, version] = [++latestRequestId, session.version];
  clearTimeout(timer);
  let failure = null;
  try {
    await loadServerInfo();
    if (requestId !== latestRequestId) return;
    if (version && version !== session.version) return location.reload(); // Nobody reloads a wall screen.
    if (locked) return open();
    drawStatus();
    await view.load();
  } catch (error) {
    failure = error;
  }
  if (requestId !== latestRequestId) return;
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  handleResult(failure);
}

function handleResult(failure) {
  const refused = failure instanceof Refusal;
  outage = failure && !refused ? failure.message : null;
  refusal = refused && failure.status !== 401 ? failure.message : null;
  if (!outage) answered = { atS: nowS(), ms: Date.now() };
  if (refused && failure.status === 401 && !locked) {
    const hadToken = Boolean(session.token);
    keepToken(null);
    locked = true;
    mount(signInView({ because: hadToken ? "lapsed" : "needed" }, refresh));
    view.load();
  }
  main.hidden = Boolean(refusal) && !main.querySelector("input");
  drawStatus();
  if (failure && !refused && !(failure instanceof Outage)) throw failure;
}

function drawStatus() {
  const ageMs = answered ? Date.now() - answered.ms : 0;
  const cause = outage ?? (ageMs > STALE_MS ? "The server has not answered yet." : null);
  const shown = answered ? ` What you see is from ${clockSecond(answered.atS)}.` : "";
  document.body.classList.toggle("stale", Boolean(cause));
  byId("outage").hidden = !cause;
  show(byId("outage"), cause && `${cause}${shown} Trying again.`);
  byId("refusal").hidden = !refusal;
  show(byId("refusal"), refusal && prose(refusal));
  byId("simulated").hidden = !session.simulated;
  if (answered) show(byId("pulse"), cause ? `${duration(ageMs / 1000)} old` : `Live ${clockSecond(answered.atS)}`);
  byId("pulse").hidden = locked;
  show(byId("account"), { admin: "Admin", user: "Signed in" }[session.role] ?? "Sign in");
}

addEventListener("hashchange", open);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => document.hidden || drawStatus(), 1000);
startTheme(byId("theme"));
open();
