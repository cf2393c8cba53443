// The overview of the cluster.

import { noteInAddress } from "./address.js";
import { alertLine } from "./alert-list.js";
import { html, show } from "./dom.js";
import { finder, shellWord } from "./finder.js";
import { counted, duration, epochS, model, ownerName, percent, size, total, userName, whole } from "./format.js";
import { barLegend, swatch } from "./memory-bar.js";
import { isFree, nodeCards, roomBytes } from "./node-cards.js";
import { mapLegend, nodeMap } from "./node-map.js";
import { get, nowS } from "./server.js";
import { bullets, choice, commandBox, figureRow, note, panel, setOptions } from "./widgets.js";

// Bars are the default up to FEW_GPUS, which fill a few screens. Above MAX_BARS, a browser draws them too slowly.
const [FEW_GPUS, MAX_BARS] = [160, 1024];
const [MAX_ALERT_LINES, MAX_USER_CHIPS] = [3, 8];

export function clusterView(query) {
  const filter = { node: query.node ?? "", user: query.user ?? "", model: query.model ?? "", as: query.as };
  let [overview, advice] = [null, null];
  const [alerts, figures, layouts, users, grid, queue] = Array.from({ length: 6 }, () => html("div"));
  const setFilter = (change) => (noteInAddress(Object.assign(filter, change)), draw());
  const control = (tag, name, more) =>
    html(tag, {
      "aria-label": `Filter by ${name}`,
      oninput: (event) => setFilter({ [name]: event.target.value }),
      ...more,
    });
  const nodeInput = control("input", "node", { type: "search", placeholder: "Node  /", value: filter.node });
  const [userSelect, modelSelect] = [control("select", "user"), control("select", "model")];
  const search = finder((answer) => ((advice = answer), draw()));
  const toolbar = html("div", { class: "toolbar" }, nodeInput, userSelect, modelSelect, users, layouts);
  const summary = html("div", { class: "summary-row" }, figures, search.element);
  const cluster = html("div", { class: "stack", hidden: true }, alerts, summary, toolbar, grid, queue);
  const welcome = firstSteps();
  figures.className = "panel";
  users.className = "chips";

  function draw() {
    const nodes = matching(overview.nodes, filter);
    const gpus = nodes.flatMap((node) => node.gpus).filter((gpu) => !gpu.partitioned);
    const layout = ["bars", "map"].includes(filter.as) ? filter.as : gpus.length > FEW_GPUS ? "map" : "bars";
    show(alerts, alertStrip(overview));
    show(figures, totals(nodes, gpus));
    show(
      users,
      userChips(gpus, filter.user, (user) => setFilter({ user })),
    );
    show(
      layouts,
      choice(
        "Layout",
        [
          ["bars", "Bars"],
          ["map", "Map"],
        ],
        layout,
        (as) => setFilter({ as }),
      ),
    );
    if (!nodes.length)
      show(grid, panel(null, note("No GPU matches these filters. ", html("a", { href: "#/" }, "Show all"))));
    else show(grid, layout === "map" ? [nodeMap(nodes, advice), mapLegend()] : bars(nodes, filter.user, advice));
    show(queue, waitingList(overview));
    const everyGpu = overview.nodes.flatMap((node) => node.gpus);
    const models = [...new Set(everyGpu.map((gpu) => gpu.name))].filter(Boolean).map(model).sort();
    setOptions(userSelect, "All users", [...heldBytes(everyGpu).keys()].sort(), filter.user);
    setOptions(modelSelect, "All models", models, filter.model);
    search.setModels(models);
  }

  async function load() {
    const next = await get("overview");
    if (next.time === overview?.time) return;
    overview = next;
    [cluster.hidden, welcome.hidden] = [!overview.nodes.length, overview.nodes.length > 0];
    draw();
  }

  const heading = html("h1", { class: "unseen" }, "Cluster");
  return { title: "Cluster", element: html("div", {}, heading, cluster, welcome), load };
}

/** An exact name matches only that node, so that `gpu1` does not also match `gpu10`. */
function matching(nodes, filter) {
  const part = filter.node.trim().toLowerCase();
  const exact = nodes.filter((node) => node.node === filter.node);
  const named = exact.length ? exact : nodes.filter((node) => node.node.toLowerCase().includes(part));
  if (!filter.user && !filter.model) return named;
  const wanted = (gpu) =>
    (!filter.model || model(gpu.name) === filter.model) &&
    (!filter.user || gpu.holders?.some((holder) => holder.user === filter.user));
  return named.map((node) => ({ ...node, gpus: node.gpus.filter(wanted) })).filter((node) => node.gpus.length);
}

function bars(nodes, onlyUser, advice) {
  let count = 0;
  const shown = nodes.filter((node) => (count += node.gpus.length) <= MAX_BARS);
  const more = nodes.length - shown.length;
  return [
    nodeCards(shown, onlyUser, advice),
    more > 0 && note(`And ${counted(more, "more node")}. Filter, or use the map.`),
    barLegend(),
  ];
}

function alertStrip({ alerts, alert_count: count }) {
  if (!count) return null;
  // Among alerts of the same severity, the one with the earliest predicted OOM comes first.
  const soon = (alert) => alert.oom_in_seconds ?? Number.MAX_VALUE;
  const sorted = [...alerts].sort(
    (a, b) => (b.severity === "critical") - (a.severity === "critical") || soon(a) - soon(b),
  );
  const more = count - MAX_ALERT_LINES;
  return html(
    "section",
    { class: "alert-strip panel", "aria-label": "Alerts" },
    sorted.slice(0, MAX_ALERT_LINES).map(alertLine),
    more > 0 && html("a", { class: "more", href: "#/alerts" }, counted(more, "more alert")),
  );
}

function totals(nodes, gpus) {
  const read = gpus.filter((gpu) => gpu.used_bytes != null && gpu.total_bytes);
  const [usedBytes, totalBytes] = [total(read, (gpu) => gpu.used_bytes), total(read, (gpu) => gpu.total_bytes)];
  const rooms = gpus.map(roomBytes).filter((bytes) => bytes != null);
  const most = rooms.length > 0 && `up to ${size(rooms.reduce((a, b) => Math.max(a, b)))} on one`;
  const [down, unhealthy] = [nodes.filter((node) => !node.up).length, gpus.filter((gpu) => gpu.unhealthy).length];
  const problems = [down && `${whole(down)} down`, unhealthy && counted(unhealthy, "unhealthy GPU")].filter(Boolean);
  return figureRow([
    ["Room", size(total(gpus, roomBytes)), most, "good"],
    ["Free GPUs", whole(read.length ? gpus.filter(isFree).length : null), `of ${whole(gpus.length)}`],
    ["Memory used", percent(totalBytes && usedBytes / totalBytes), totalBytes && `of ${size(totalBytes)}`],
    [
      "Nodes up",
      whole(nodes.length - down),
      problems.join(", ") || `of ${whole(nodes.length)}`,
      problems.length && "critical",
    ],
  ]);
}

function heldBytes(gpus) {
  const held = new Map();
  for (const gpu of gpus) {
    for (const { user, used_bytes: bytes } of gpu.holders ?? []) {
      if (user != null) held.set(user, bytes == null ? (held.get(user) ?? null) : (held.get(user) ?? 0) + bytes);
    }
  }
  return held;
}

function userChips(gpus, chosen, choose) {
  const largest = [...heldBytes(gpus)].sort((a, b) => b[1] - a[1]).slice(0, MAX_USER_CHIPS);
  const holders = gpus.flatMap((gpu) => gpu.holders ?? []);
  const certain = new Set(holders.filter((holder) => !holder.user_is_uncertain).map((holder) => holder.user));
  // Sort by name, so that a chip does not move while the user points at it.
  return largest
    .sort((a, b) => a[0].localeCompare(b[0]))
    .map(([user, bytes]) => {
      const attributes = {
        type: "button",
        "aria-pressed": String(user === chosen),
        onclick: () => choose(user === chosen ? "" : user),
      };
      const name = ownerName({ user, user_is_uncertain: !certain.has(user) });
      return html("button", attributes, swatch(user), html("span", {}, name), html("small", {}, size(bytes)));
    });
}

function waitingList({ waiting, waiting_count: count }) {
  const waited = (claim) => duration(nowS() - epochS(claim.created_at));
  const lines = waiting.map((claim) => `${userName(claim.user)} has waited ${waited(claim)} for ${claim.request}.`);
  return count > 0 && panel(`${counted(count, "request")} waiting for room`, bullets(lines));
}

function firstSteps() {
  // A node can use the address that this page was loaded from, unless that is loopback.
  const local = /^(localhost|127\.[\d.]+|0\.0\.0\.0|\[::1?\])$/.test(location.hostname);
  const here = new URL(".", location.href);
  const url = `${here.protocol}//${local ? `SERVER${here.port && `:${here.port}`}` : here.host}${here.pathname}`;
  const steps = panel(
    null,
    html("h1", {}, "No GPUs yet"),
    note("The server is running, and no node has reported to it. This page fills in as soon as one does."),
    html("h2", {}, "Add a node"),
    html("p", {}, "Run this on the server. It prints the one command to paste on the node."),
    commandBox(`gpuroom invite NODE --url ${shellWord(url.slice(0, -1))}`),
    html("h2", {}, "Or watch just one machine"),
    html("p", {}, "Stop this server, and run this on the machine with the GPUs. It is a server and an agent in one."),
    commandBox("gpuroom up"),
  );
  return html("div", { class: "narrow", hidden: true }, steps);
}
