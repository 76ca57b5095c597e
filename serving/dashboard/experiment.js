// The running experiment: each arm's action rate, and its lift over the control.

import { html, notice, pill, show, table, title } from "./dom.js";
import { change, count, duration, percent } from "./format.js";
import { intervalBar } from "./marks.js";

const TONES = { better: "good", worse: "bad", undecided: "quiet" };

export function showExperiment({ experiment, status }) {
  if (!experiment) return show("experiment");
  const bounds = experiment.arms.flatMap(({ lift }) => (lift ? [lift.low, lift.high] : []));
  const reach = Math.min(1, Math.max(0.01, ...bounds.map(Math.abs)));
  const rows = experiment.arms.map(({ lift, verdict, ...arm }) => [
    [html("b", arm.name), arm.version && arm.name !== String(arm.version) && html("span.note", ` v${arm.version}`)],
    percent(arm.share),
    count(arm.users),
    percent(arm.rate),
    lift && [change(lift.value), html("span.note", ` (${change(lift.low)} to ${change(lift.high)})`)],
    lift && intervalBar(lift, reach, TONES[verdict] ?? "quiet"),
    verdict && pill(TONES[verdict], verdict),
  ]);
  show("experiment",
    title(`${experiment.canary ? "Canary" : "Experiment"}: ${experiment.name}`),
    html("p.note", `Running for ${duration(status.now_us - experiment.started_us)}. The intervals are by user, and hold however often you look.`),
    experiment.split_warning && notice("wait", "Uneven split", experiment.split_warning),
    table(["arm", ">share", ">users", ">action rate", ">lift", "", ">"], rows));
}
