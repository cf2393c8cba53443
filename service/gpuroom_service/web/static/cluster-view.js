// The overview of the cluster.

import { addressWith, settings } from "./address.js";
import { alertStrip } from "./alert-strip.js";
import { filterBar, filtered, modelsOf } from "./cluster-filter.js";
import { clusterTotals } from "./cluster-totals.js";
import { age } from "./dated.js";
import { html, show } from "./dom.js";
import { finder } from "./finder.js";
import { firstSteps } from "./first-steps.js";
import { counted, userName } from "./format.js";
import { barLegend } from "./memory-bar.js";
import { nodeCards } from "./node-cards.js";
import { mapLegend, nodeMap } from "./node-map.js";
import { get } from "./server.js";
import { bullets, note, panel } from "./widgets.js";

// Bars are the default up to FEW_GPUS, which fill a few screens. Above MAX_BARS, a browser draws them too slowly.
const [FEW_GPUS, MAX_BARS] = [160, 1024];

const usableGpus = (nodes) => nodes.flatMap((node) => node.gpus).filter((gpu) => !gpu.partitioned);

export function clusterView() {
  const [alerts, grid, queue, figures] = [html("div"), html("div"), html("div"), html("div", { class: "panel" })];
  const [search, filters, welcome] = [finder(), filterBar(), firstSteps()];
  const summary = html("div", { class: "summary-row" }, figures, search.element);
  const cluster = html("div", { class: "stack", hidden: true }, alerts, summary, filters.element, grid, queue);
  let overview = null;

  function draw() {
    if (!overview) return;
    const [nodes, everyGpu, { as }] = [filtered(overview.nodes), usableGpus(overview.nodes), settings()];
    const gpus = usableGpus(nodes);
    const layout = ["bars", "map"].includes(as) ? as : gpus.length > FEW_GPUS ? "map" : "bars";
    [cluster.hidden, welcome.hidden] = [!overview.nodes.length, overview.nodes.length > 0];
    show(alerts, alertStrip(overview));
    show(figures, clusterTotals(nodes, gpus));
    search.draw(modelsOf(everyGpu));
    filters.draw(everyGpu, gpus, layout);
    show(grid, !nodes.length ? noMatch() : (layout === "map" ? map : bars)(nodes, search.advice()));
    show(queue, waitingList(overview));
  }

  async function load() {
    const [next] = await Promise.all([get("overview"), search.load()]);
    // The server gives the same overview for up to 5 s, and drawing a large one is slow.
    if (next.time === overview?.time && !settings().need) return;
    overview = next;
    draw();
  }

  const heading = html("h1", { class: "unseen" }, "Cluster");
  return { title: "Cluster", element: html("div", {}, heading, cluster, welcome), load, draw };
}

function noMatch() {
  const showAll = html("a", { href: addressWith({ node: null, user: null, model: null }) }, "Show all");
  return panel(null, note("No GPU matches these filters. ", showAll));
}

const map = (nodes, advice) => [nodeMap(nodes, advice), mapLegend()];

function bars(nodes, advice) {
  let count = 0;
  const shown = nodes.filter((node) => (count += node.gpus.length) <= MAX_BARS);
  const more = nodes.length - shown.length;
  return [
    nodeCards(shown, settings().user, advice),
    more > 0 && note(`And ${counted(more, "more node")}. Filter, or use the map.`),
    barLegend(),
  ];
}

function waitingList({ waiting, waiting_count: count }) {
  const lines = waiting.map((each) => `${userName(each.user)} has waited ${age(each.created_at)} for ${each.request}.`);
  return count > 0 && panel(`${counted(count, "request")} waiting for room`, bullets(lines));
}
