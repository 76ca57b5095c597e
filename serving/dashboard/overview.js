// The top of the page: health, what needs attention, the main figures, and what is being waited for.

import { tokenOf } from "./api.js";
import { html, notice, pill, show, title } from "./dom.js";
import { compact, count, duration, percent, tenths } from "./format.js";
import { sparkline } from "./marks.js";
import { rollbackButton } from "./rollback.js";

export function showOverview(feed) {
  const { status } = feed;
  show("health", pill(...health(status)));
  show("start", status.ledger.received === 0 && !status.rebuilding && firstSteps());
  show("tiles", tiles(feed));
  // On a live page, "in 9 min" needs no date beside it.
  show("waiting", status.waiting.map((what) => html("li", what.replace(/, at \S+Z$/, "").replace(/in 0 s$/, "any moment"))));
}

export function notices(status) {
  return [
    status.problems.map((problem) => notice("bad", "Problem", problem)),
    status.rebuilding && notice("wait", "Rebuilding", "Examples and profiles are being made anew from the kept events."),
    status.pinned && notice("wait", "Pinned", `Version ${status.live_version} stays live until you run warmrank unpin.`),
    status.unsent_features.length > 0 &&
      notice("wait", "Not sent", `The live version learned from ${status.unsent_features.join(", ")}, which rank calls do not send.`),
  ];
}

function health(status) {
  if (status.stalled) return ["bad", "Stalled"];
  if (status.problems.length) return ["wait", "Degraded"];
  if (status.live_version) return ["good", "Healthy"];
  return ["quiet", status.ledger.received ? "Waiting for a first version" : "Waiting for events"];
}

function firstSteps() {
  const events = [
    { event: "impression", request_id: "r1", user_id: "u3", items: ["app7", "app2"] },
    { event: "action", request_id: "r1", item_id: "app7", action: "install" },
  ];
  const token = tokenOf("client") ? ' -H "Authorization: Bearer $WARMRANK_SERVING__TOKEN"' : "";
  const body = events.map((event) => `  ${JSON.stringify(event)}`).join(",\n");
  return [
    title("No events yet"),
    html("p", "Say what was shown, and what was done about it:"),
    html("pre", `curl '${new URL("v1/events", location.href)}'${token} -d '[\n${body}\n]'`),
    html("p", "Or send logs that you have, as JSON Lines, CSV or Parquet:"),
    html("pre", "warmrank push events.jsonl"),
    html("p.note", "To watch it learn from a simulated app store first, run ", html("code", "warmrank demo"), "."),
  ];
}

function tile(name, value, unit, beside, note) {
  return html("section.card.tile",
    html("h2", name), html("strong", value, unit && html("small", unit)), beside || html("span"), html("p.note", note));
}

function tiles({ status, latency, versions, samples }) {
  const { live_version: live, now_us } = status;
  const target = status.rollback_targets.at(-1);
  const labelled = status.examples ? `${percent(status.positives / status.examples)} positive` : "none labelled";
  const pending = status.pending_examples > 0 && `, ${compact(status.pending_examples)} pending`;
  const due = status.next_due_us > now_us + 1e6 && `; next due in ${duration(status.next_due_us - now_us)}`;
  return [
    tile("Live version", live ? `v${live}` : "None", null, target && rollbackButton(target, "Roll back…"),
      live ? `live for ${duration(now_us - status.live_since_us)}` : "items keep the order given"),
    tile("Examples", compact(status.examples), null, null, [labelled, pending, due]),
    tile("Events", compact(samples.at(-1).rates.received), "/s", sparkline(samples.map((it) => it.rates.received)),
      status.lag ? `${count(status.lag)} behind the log` : "no lag"),
    tile("Rank latency, p99", tenths(latency.p99_ms), "ms", sparkline(samples.map((it) => it.p99_ms)),
      latency.calls ? `p50 ${tenths(latency.p50_ms)} ms, over ${count(latency.calls)} calls` : "no calls in the last minute"),
  ];
}
