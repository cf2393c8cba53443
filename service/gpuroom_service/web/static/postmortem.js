// The post-mortem of a process: the verdict, what the probe found, and the recordings.

import { allocatorPanel, recordingPanels } from "./countdown-charts.js";
import { html, show } from "./dom.js";
import { MIB, MINUTE_S, duration, size } from "./format.js";
import { failingLinePanel, holdersPanel } from "./probe-findings.js";
import { lifeS, owner } from "./process-table.js";
import { bullets, note, panel, pill, prose, table } from "./widgets.js";

// Each verdict's heading, and its tone.
const VERDICTS = {
  leak: ["A memory leak", "critical"],
  spike: ["A sudden spike in memory", "critical"],
  neighbour: ["Other processes took the memory", "critical"],
  too_big: ["Too big for this GPU", "critical"],
  wrong_gpu: ["The wrong GPU", "warning"],
  not_memory: ["Not a lack of GPU memory", "good"],
  unknown: ["No clear cause", "info"],
};
// The causes for which the heading of their verdict would mislead.
const CAUSES = {
  did_not_fit: ["Out of GPU memory", "critical"],
  fragmented: ["Fragmented GPU memory", "critical"],
  own_limit: ["The job reached its own memory limit", "critical"],
  own_processes: ["Too many of the job's processes on one GPU", "critical"],
  claim_taken: ["Another job took the claimed room", "critical"],
  broken_gpu: ["The GPU failed", "critical"],
  finished: ["Finished without an error", "good"],
  end_not_observed: ["The end was not observed", "info"],
};

/** The ending never changes. All else can, because the outcome of a run can arrive after it, so `draw` updates that. */
export function postmortem({ process, ending, short_commands: commands }) {
  const [findings, inside, evidence] = [html("div", { class: "stack" }), html("div", {}), html("div", {})];
  const recorded = ending.recording
    ? [recordingPanels(process, ending), neighboursPanel(ending, commands)]
    : panel(null, note("No recording of this job was kept."));
  let drawnAllocator = null;

  function draw(why) {
    // With holders, the evidence is long and partly repeats them, so it moves below the probe's findings.
    const hasHolders = why.holders.length > 0;
    const life = `${ending.recording?.unobserved_s ? "at least " : ""}${duration(lifeS(process))}`;
    const figures = [`peak ${size(process.peak_bytes)}`, `ran for ${life}`];
    show(
      findings,
      verdictPanel(why, figures, hasHolders ? [] : why.evidence),
      failingLinePanel(why),
      holdersPanel(why),
    );
    show(evidence, hasHolders && panel("Evidence", bullets(why.evidence)));
    // A chart keeps its own state, so it is replaced as a whole, and only when its curves change.
    const allocator = JSON.stringify(why.allocator);
    if (allocator !== drawnAllocator) inside.replaceChildren(...(why.allocator ? [allocatorPanel(why)] : []));
    drawnAllocator = allocator;
  }

  return { element: html("div", { class: "stack" }, findings, inside, recorded, evidence), draw };
}

export function verdictPanel({ verdict, cause, confidence, summary, suggestions, exit_status }, figures, evidence) {
  const [words, confidentTone] = CAUSES[cause] ?? VERDICTS[verdict] ?? [verdict, "info"];
  const doubtful = confidence === "low" && verdict !== "unknown";
  const [title, tone] = doubtful
    ? [`Perhaps ${words[0].toLowerCase()}${words.slice(1)}`, "warning"]
    : [words, confidentTone];
  const facts = [`${confidence} confidence`, ...figures];
  const column = (label, lines) => lines.length > 0 && html("div", {}, html("h3", {}, label), bullets(lines));
  return html(
    "section",
    { class: "panel verdict" },
    html(
      "header",
      { class: "facts" },
      html("h2", { class: tone }, title),
      facts.map((fact) => pill(fact)),
      exit_status != null && pill(`exit status ${exit_status}`),
    ),
    html("p", { class: "lead" }, prose(summary)),
    html("div", { class: "halves" }, column("Evidence", evidence), column("What to try", suggestions)),
  );
}

function neighboursPanel({ process, recording }, commands) {
  const { unlisted_bytes: unlistedBytes, unobserved_s: unobservedS } = recording;
  const neighbours = recording.neighbours.map((other, position) => ({ ...other, shortCommand: commands[position] }));
  const isShort = process.age_s < MINUTE_S;
  const end = unobservedS ? "this job was last seen" : "the end";
  const command = ({ identity, shortCommand, left_ago_s: leftAgoS }) =>
    html(
      "div",
      {},
      html("span", { title: identity.command }, shortCommand ?? identity.name ?? `PID ${identity.pid}`),
      leftAgoS != null && pill(`left ${duration(leftAgoS)} before ${end}`),
    );
  const columns = [
    ["Command", command, "job"],
    ["User", ({ identity }) => owner(identity)],
    ["PID", ({ identity }) => identity.pid, "number wide-only"],
    // The age counts up to the job's end, even for a neighbour that had left by then.
    ["There for", (other) => duration(other.age_s - (other.left_ago_s ?? 0)), "number wide-only"],
    [isShort ? "When this job began" : "A minute before", (other) => size(other.before_bytes), "number wide-only"],
    ["Peak", (other) => size(other.peak_bytes), "number"],
  ];
  return panel(
    `Also on this GPU ${isShort ? "while this job ran" : "in that minute"}`,
    neighbours.length ? table(columns, neighbours) : note("No other process was listed."),
    // The driver's lists never add up exactly.
    unlistedBytes > 100 * MIB && note(`${size(unlistedBytes)} belonged to no listed process.`),
  );
}
