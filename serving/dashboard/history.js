// Quality over the versions, above their lineage on the same axis.

import { byId, html, show, svg } from "./dom.js";
import { decimal, moment } from "./format.js";
import { points, scale, ticks } from "./marks.js";
import { standing } from "./version.js";

const MEASURES = {
  auc: ["AUC", "How often an item that was acted on outscores one that was not. Higher is better."],
  ndcg: ["NDCG@10", "How near the top of each list the items that were acted on come. Higher is better."],
  log_loss: ["Log loss", "The measure that the gate decides on. Lower is better."],
  calibration: ["Calibration", "Actions predicted for each one observed. 1 is right."],
};
const [LEFT, TOP, BOTTOM, TRUNK, BRANCH, HEIGHT] = [50, 10, 190, 226, 246, 276];
const LEAST_COLUMN = 20;

export function showHistory({ versions, status }, { measure, version }) {
  byId("history").hidden = !versions.length;
  if (!versions.length) return;
  show("measures", Object.entries(MEASURES).map(([key, [name]]) =>
    html("button", { "data-measure": key, "aria-pressed": key === measure }, name)));
  show("measure-note", `${MEASURES[measure][1]} Each version is measured on the latest requests, which it has not seen.`);

  const width = Math.max(byId("chart").clientWidth, LEFT + LEAST_COLUMN);
  const shown = versions.slice(-Math.floor((width - LEFT) / LEAST_COLUMN));
  const step = (width - LEFT) / shown.length;
  const x = (record) => LEFT + step * (shown.indexOf(record) + 0.5);
  show("chart", svg("svg", { width, height: HEIGHT },
    quality(shown, measure, x, width),
    svg("text", { x: 0, y: TRUNK + 4 }, "lineage"),
    shown.map((record) => link(record, shown, x)),
    shown.map((record, place) => column(record, x(record), step, {
      measure,
      isLive: record.version === status.live_version,
      isChosen: record.version === version,
      isNamed: (shown.length - 1 - place) % Math.ceil((8 * String(status.last_version).length + 12) / step) === 0,
    }))));
}

function quality(records, measure, x, width) {
  const measured = records.filter((record) => record.quality[measure]);
  if (!measured.length) return null;
  const ours = (record) => record.quality[measure];
  const theirs = (record) => record.baseline_quality?.[measure];
  const values = measured.flatMap((it) => [ours(it).low, ours(it).high, theirs(it)?.value]).filter(Number.isFinite);
  const levels = ticks(Math.min(...values), Math.max(...values));
  const y = scale(levels[0], levels.at(-1), BOTTOM, TOP);
  const through = (chosen, valueOf) => chosen.map((record) => [x(record), y(valueOf(record))]);
  const trunk = measured.filter(isOnTrunk);
  const band = [...through(trunk, (it) => ours(it).high), ...through(trunk, (it) => ours(it).low).reverse()];
  return [
    levels.map((level) => [
      svg("line.grid", { x1: LEFT, x2: width, y1: y(level), y2: y(level) }),
      svg("text", { x: 0, y: y(level) + 4 }, decimal(level)),
    ]),
    svg("polygon.band.warm", { points: points(band) }),
    svg("polyline.trace.dashed.faint", { points: points(through(trunk.filter(theirs), (it) => theirs(it).value)) }),
    through(measured.filter(theirs), (it) => theirs(it).value).map(([cx, cy]) => svg("circle.mark.faint", { cx, cy, r: 2.5 })),
    svg("polyline.trace.warm", { points: points(through(trunk, (it) => ours(it).value)) }),
    measured.map((it) => svg(dot(it), { cx: x(it), cy: y(ours(it).value), r: 3.5 })),
  ];
}

const isOnTrunk = (record) => record.status === "promoted" && !record.rolled_back && record.lineage === "main";
const dot = (record) => `circle.${isOnTrunk(record) ? "mark" : "hollow"}.${standing(record)[0]}`;
const levelOf = (record) => (isOnTrunk(record) ? TRUNK : BRANCH);

function link(record, shown, x) {
  if (!record.parent) return null;
  const parent = shown.find((it) => it.version === record.parent);
  const [fromX, fromY] = parent ? [x(parent), levelOf(parent)] : [LEFT, TRUNK];
  const [toX, toY] = [x(record), levelOf(record)];
  const turn = Math.max(fromX, toX - 24);
  return svg("path.link", { d: `M${fromX},${fromY} H${turn} C${toX},${fromY} ${turn},${toY} ${toX},${toY}` });
}

function column(record, x, step, { measure, isLive, isChosen, isNamed }) {
  const word = standing(record)[1];
  const words = `Version ${record.version}, ${word}, ${moment(record.created_us)}: ${MEASURES[measure][0]} ${decimal(record.quality[measure]?.value)}`;
  const width = Math.min(step, 56);
  return svg("g.column", { "data-version": record.version, role: "button", tabindex: 0, "aria-pressed": isChosen },
    svg("title", words),
    svg("rect", { x: x - width / 2, width, height: HEIGHT, rx: 6 }),
    svg(dot(record), { cx: x, cy: levelOf(record), r: 5 }),
    isLive && svg("circle.ring", { cx: x, cy: levelOf(record), r: 8.5 }),
    isLive && svg("text", { x, y: TRUNK - 14, "text-anchor": "middle" }, "live"),
    isNamed && svg("text", { x, y: HEIGHT - 8, "text-anchor": "middle" }, `v${record.version}`));
}
