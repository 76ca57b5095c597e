// The registry's latest decisions, newest first, and the spans of events that are not learned from.

import { html, show, title } from "./dom.js";
import { duration, moment } from "./format.js";

const SHOWN = 5;

export function showDecisions({ decisions, status }) {
  show("decisions",
    title("Decisions"),
    html("p.note", decisions.length ? "By the gate and by operators." : "None yet. The gate decides once there is a candidate."),
    html("ul.feed", decisions.slice(-SHOWN).reverse().map(({ at_us, summary }) => html("li",
      html("time", { title: moment(at_us) }, `${duration(status.now_us - at_us)} ago`),
      html("p.sentence", summary)))),
    status.set_aside.length > 0 && [
      html("h3", "Events set aside from training"),
      status.set_aside.slice(-SHOWN).map((span) =>
        html("p.note", `${moment(span.from_us)} to ${moment(span.to_us)}: ${span.reason}`)),
    ]);
}
