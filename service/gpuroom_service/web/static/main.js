// Open the view that the address names, and load it again and again.
//
// A view is a function of (the parts of its address, refresh). It returns {title, element, load, draw}:
// - `load` fetches and draws. It runs every few seconds, and `refresh` runs it at once.
// - `draw` is optional. It runs as soon as a setting has changed, and shows what needs no new answer.
//
// The reader's choices belong to address.js, the token to token.js, and requests to server.js and actions.js.

import { withdrawOutageComplaints } from "./actions.js";
import { pathParts } from "./address.js";
import { alertsView } from "./alerts-view.js";
import { clusterView } from "./cluster-view.js";
import { gpuView } from "./gpu-view.js";
import { drawHeader, markTab } from "./header.js";
import { jobView } from "./job-view.js";
import { jobsView } from "./jobs-view.js";
import { placeToRestore, startNotingPlace } from "./place.js";
import { processView } from "./process-view.js";
import { runView } from "./run-view.js";
import { Outage, Outdated, Refusal, loadServerInfo, nowS, session } from "./server.js";
import { lockedView, signInView } from "./sign-in-view.js";
import { startTheme } from "./theme.js";
import { forgetToken, onTokenChangedElsewhere, token } from "./token.js";
import { usageView } from "./usage-view.js";

const REFRESH_MS = 2500;
const TYPING_PAUSE_MS = 120;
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
const status = { answered: null, outage: null, refusal: null, locked: false };
// `restorePlace` is null once the view has been drawn. `loading` is the load that runs for the present address.
let [view, restorePlace, loading, timer] = [null, null, null, null];

function open() {
  const [name, ...parts] = pathParts();
  const [make, tab] = VIEWS.get(VIEWS.get(name)?.[2] === parts.length ? name : "");
  markTab(tab);
  status.locked = false;
  mount(make(parts, refresh));
  refresh();
}

function mount(next) {
  const first = !view;
  [view, restorePlace, loading, status.refusal] = [next, placeToRestore(main), null, null];
  document.title = `${view.title} · gpuroom`;
  main.replaceChildren(view.element);
  main.hidden = false;
  scrollTo(0, 0);
  view.draw?.();
  if (!first) (main.querySelector("input[type=password]") ?? main).focus({ preventScroll: true });
}

function refreshIn(delayMs) {
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh(), delayMs);
}

/** Loads for one address run one after the other, so that an older answer cannot replace a newer one. */
async function refresh() {
  if (loading) return void (loading.again = true);
  clearTimeout(timer);
  const own = (loading = { again: false });
  const failure = await load().catch((error) => error);
  if (loading !== own) return;
  loading = null;
  refreshIn(own.again ? 0 : REFRESH_MS);
  if (!(failure instanceof Outdated)) settle(failure);
}

async function load() {
  const { version } = session;
  await loadServerInfo();
  if (version && version !== session.version) return location.reload(); // Nobody reloads a wall screen.
  if (status.locked) return open();
  drawHeader(status);
  await view.load();
}

function settle(failure) {
  const refused = failure instanceof Refusal;
  const needsToken = refused && failure.status === 401;
  // A view that has figures keeps them, as old ones. A view that has none gives way to the refusal.
  status.refusal = refused && !needsToken && restorePlace ? failure.message : null;
  status.outage = failure && !needsToken && !status.refusal ? failure.message : null;
  main.hidden = Boolean(status.refusal);
  if (!status.outage) {
    status.answered = { atS: nowS(), ms: Date.now() };
    withdrawOutageComplaints();
  }
  if (needsToken) lock(failure.secret);
  if (!failure) {
    restorePlace?.();
    restorePlace = null;
  }
  drawHeader(status);
  if (failure && !refused && !(failure instanceof Outage)) throw failure;
}

function lock(refusedToken) {
  if (refusedToken) forgetToken(refusedToken);
  session.role = null;
  if (token()) return refreshIn(0); // Another tab has stored a newer one.
  if (status.locked) return;
  status.locked = true;
  mount(lockedView(Boolean(refusedToken), refresh));
}

addEventListener("hashchange", open);
addEventListener("settingschange", () => {
  loading = null;
  view.draw?.();
  refreshIn(TYPING_PAUSE_MS);
});
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.getElementById("sign-out").onclick = () => (forgetToken(), refresh());
onTokenChangedElsewhere(refresh);
setInterval(() => document.hidden || drawHeader(status), 1000);
startTheme(document.getElementById("theme"));
startNotingPlace();
open();
