// One version's record: the gate's checks, the warm start, and the strongest rules.

import { byId, html, pill, show, table, title } from "./dom.js";
import { count, decimal, duration, signed } from "./format.js";
import { bar, signedBar } from "./marks.js";
import { rollbackButton } from "./rollback.js";

const OUTCOMES = { false: ["bad", "✕", "failed"], null: ["wait", "…", "unclear"], true: ["good", "✓", "passed"] };
const SLICE = /^slice: .*/s;
const FIRST_ROWS = 5;

/** A tone and a word. */
export function standing(record) {
  if (record.rolled_back) return ["wait", "rolled back"];
  return [record.status === "promoted" ? "warm" : "bad", record.status];
}

export function showVersion({ versions, status }, version) {
  const record = versions.find((it) => it.version === version);
  byId("version").hidden = !record;
  if (!record) return;
  const isLive = version === status.live_version;
  const origin = record.parent ? `Warm-started from version ${record.parent}` : "Trained from scratch";
  show("version",
    title(`Version ${version}`,
      pill(...standing(record)),
      isLive && pill("good", "live"),
      record.lineage !== "main" && pill("cool", `variant ${record.lineage}`),
      status.rollback_targets.includes(version) && rollbackButton(version, "Roll back to this…")),
    html("p.sentence", record.reason),
    html("p.note",
      `${origin}, on ${count(record.trained_on.examples)} examples in ${record.seconds.toFixed(1)} s, and judged on ` +
      `${count(record.held_out.examples)} later ones, ${duration(status.now_us - record.created_us)} ago.`,
      record.shadowed_quality?.auc &&
        ` AUC is ${decimal(record.quality.auc?.value)}, against ${decimal(record.shadowed_quality.auc.value)} for your baseline_score.`),
    html("div.split", html("div", gate(record.checks)), html("div", warmStart(record), rules(record))));
}

/** Checks that did not pass come first; passes that say little about quality are folded away. */
function gate(checks) {
  const { open = [], quality = [], slices = [], soundness = [] } = Object.groupBy(checks, (check) => {
    if (!check.passed) return "open";
    if (SLICE.test(check.name)) return "slices";
    return check.low == null ? "soundness" : "quality";
  });
  const list = (some) => html("ul", some.map((check) => {
    const [tone, sign, word] = OUTCOMES[check.passed];
    return html(`li.check.${tone}`,
      html("span", { role: "img", "aria-label": word }, sign),
      html("b", check.name.replace(SLICE, "slice")),
      html("p.note", check.explanation));
  }));
  const folded = (some, subject) =>
    some.length > 0 && html("details", html("summary", `${some.length} more passed, on ${subject}`), list(some));
  return [
    html("h3", `The gate: ${checks.length - open.length} of ${checks.length} checks passed`),
    list([...open, ...quality]),
    folded(soundness, "the data and the artefact"),
    folded(slices, "slices of the traffic"),
  ];
}

function firstAndRest(headings, rows, things) {
  const rest = rows.slice(FIRST_ROWS);
  return [
    table(headings, rows.slice(0, FIRST_ROWS)),
    rest.length > 0 && html("details", html("summary", `${rest.length} more ${things}`), table(headings, rest)),
  ];
}

function warmStart({ features, proposed_crosses, kept_out }) {
  const size = (it) => it.kept + it.added + it.expired;
  const total = (name) => count(features.reduce((sum, it) => sum + it[name], 0));
  const rows = features.toSorted((a, b) => size(b) - size(a)).map((it) => [
    it.name,
    bar(["faint", it.kept / size(it)], ["warm", it.added / size(it)], ["cool", it.expired / size(it)]),
    ...[it.kept, it.added, it.expired].map(count),
  ]);
  return [
    html("h3", "The warm start: ",
      html("span.key.faint", `${total("kept")} rows kept`), " ", html("span.key.warm", `${total("added")} added`)),
    firstAndRest(["feature", "", ">kept", ">added", ">expired"], rows, "features"),
    proposed_crosses.length > 0 &&
      html("p.note", `Crosses found in the data: ${proposed_crosses.map((cross) => cross.join(" × ")).join(", ")}`),
    kept_out.length > 0 && html("p.note", `Kept out, for nearly giving the label away: ${kept_out.join(", ")}`),
  ];
}

function rules({ rules }) {
  const sorted = rules.toSorted((a, b) => Math.abs(b.weight) - Math.abs(a.weight));
  const strongest = Math.abs(sorted[0]?.weight) || 1;
  const rows = sorted.map((rule) => [html("code", rule.term), signedBar(rule.weight / strongest), signed(rule.weight)]);
  return [
    html("h3", "The strongest rules"),
    rows.length ? firstAndRest(["when", "", ">log-odds"], rows, "rules") : html("p.note", "The wide part has none yet."),
  ];
}
