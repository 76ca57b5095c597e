// What became of every event, with the latest that were refused.

import { html, show, table, title } from "./dom.js";
import { count, duration, tenths } from "./format.js";
import { bar } from "./marks.js";

const CAUSES = {
  used: ["good", "made an example or a profile"],
  pending: ["faint", "not yet joined"],
  duplicate: ["quiet", "seen before"],
  outside_window: ["wait", "too late to count"],
  unmatched: ["wait", "no impression to join"],
  refused: ["bad", "could not be read"],
  excluded: ["quiet", "ruled out by an operator"],
};

export function showLedger({ status, samples, refused }) {
  const { ledger, now_us } = status;
  const rows = Object.entries(CAUSES).map(([cause, [tone, meaning]]) => [
    [html(`span.key.${tone}`, cause.replace("_", " ")), " ", html("span.note", `· ${meaning}`)],
    count(ledger[cause]),
    cause !== "pending" && tenths(samples.at(-1).rates[cause]),
  ]);
  show("events",
    title("The ledger"),
    html("p.note", `${count(ledger.received)} events received; profiles of ${count(status.items)} items and ${count(status.users)} users.`),
    bar(...Object.entries(CAUSES).map(([cause, [tone]]) => [tone, ledger[cause] / ledger.received])),
    table(["", ">events", ">a second"], rows),
    refused.length > 0 && [
      html("h3", "Refused lately"),
      html("ul.feed", refused.map((event) => html("li",
        html("time", { title: event.arrived }, `${duration(now_us - Date.parse(event.arrived) * 1000)} ago`),
        html("span", event.reason),
        html("pre", event.text)))),
    ]);
}
