// The filters of the cluster view: their controls, and the nodes that they leave.

import { changeSettings, settings } from "./address.js";
import { html, show } from "./dom.js";
import { model, ownerName, size } from "./format.js";
import { swatch } from "./memory-bar.js";
import { choice, setOptions } from "./widgets.js";

const MAX_USER_CHIPS = 8;
const LAYOUTS = [
  ["bars", "Bars"],
  ["map", "Map"],
];

/** A node that is down stays in the filter of the users who had it, because they most need to see that. */
const usersOf = (gpu) => gpu.last_users ?? (gpu.holders ?? []).map((holder) => holder.user);

export const modelsOf = (gpus) => [...new Set(gpus.filter((gpu) => gpu.name).map((gpu) => model(gpu.name)))].sort();

/** As on the server, an exact name matches only that node, so that `gpu1` does not also match `gpu10`. */
export function filtered(nodes) {
  const filter = settings();
  const text = (filter.node ?? "").trim();
  const exact = nodes.filter((node) => node.node === text);
  const named = exact.length ? exact : nodes.filter((node) => node.node.toLowerCase().includes(text.toLowerCase()));
  if (!filter.user && !filter.model) return named;
  const wanted = (gpu) =>
    (!filter.model || model(gpu.name) === filter.model) && (!filter.user || usersOf(gpu).includes(filter.user));
  return named.map((node) => ({ ...node, gpus: node.gpus.filter(wanted) })).filter((node) => node.gpus.length);
}

export function filterBar() {
  const control = (tag, name, more) =>
    html(tag, {
      "aria-label": `Filter by ${name}`,
      oninput: (event) => changeSettings({ [name]: event.target.value }),
      ...more,
    });
  const node = control("input", "node", { type: "search", placeholder: "Node  /", value: settings().node });
  const [user, models] = [control("select", "user"), control("select", "model")];
  const [chips, layouts] = [html("div", { class: "chips" }), html("div")];

  function draw(everyGpu, shownGpus, layout) {
    const filter = settings();
    setOptions(user, "All users", [...new Set(everyGpu.flatMap(usersOf))].filter(Boolean).sort(), filter.user ?? "");
    setOptions(models, "All models", modelsOf(everyGpu), filter.model ?? "");
    show(chips, userChips(shownGpus, filter.user));
    show(
      layouts,
      choice("Layout", LAYOUTS, layout, (as) => changeSettings({ as })),
    );
  }

  return { element: html("div", { class: "toolbar" }, node, user, models, chips, layouts), draw };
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

function userChips(gpus, chosen) {
  const largest = [...heldBytes(gpus)].sort((a, b) => b[1] - a[1]).slice(0, MAX_USER_CHIPS);
  const holders = gpus.flatMap((gpu) => gpu.holders ?? []);
  const certain = new Set(holders.filter((holder) => !holder.user_is_uncertain).map((holder) => holder.user));
  // Sort by name, so that a chip does not move while the user points at it.
  return largest
    .sort((a, b) => a[0].localeCompare(b[0]))
    .map(([user, bytes]) => {
      const attributes = {
        type: "button",
        "data-key": user,
        "aria-pressed": String(user === chosen),
        onclick: () => changeSettings({ user: user === chosen ? null : user }),
      };
      const name = ownerName({ user, user_is_uncertain: !certain.has(user) });
      return html("button", attributes, swatch(user), html("span", {}, name), html("small", {}, size(bytes)));
    });
}
