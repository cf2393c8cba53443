// What the cluster view shows until a node has reported.

import { html } from "./dom.js";
import { shellWord } from "./shell.js";
import { commandBox, note, panel } from "./widgets.js";

export function firstSteps() {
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
