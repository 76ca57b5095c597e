// Scales and small graphics.

import { svg } from "./dom.js";

export const scale = (from, to, start, end) => (value) => start + ((value - from) / (to - from || 1)) * (end - start);
export const points = (pairs) => pairs.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");

/** About four round values that enclose the range. */
export function ticks(low, high) {
  const rough = (high - low || 0.01) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((it) => it >= rough);
  const first = Math.floor(low / step);
  const length = Math.max(2, Math.ceil(high / step) - first + 1);
  return Array.from({ length }, (_, place) => Number(((first + place) * step).toPrecision(10)));
}

export function sparkline(series) {
  const values = series.filter((value) => value != null);
  const x = scale(0, values.length - 1, 0, 100);
  const y = scale(0, Math.max(...values), 28, 2);
  const line = values.map((value, place) => [x(place), y(value)]);
  return svg("svg.warm", { viewBox: "0 0 100 28", preserveAspectRatio: "none", "aria-hidden": true },
    values.length > 1 && [
      svg("polygon.band", { points: points([[0, 28], ...line, [100, 28]]) }),
      svg("polyline.trace", { points: points(line) }),
    ]);
}

const along = (share) => `${(100 * share).toFixed(2)}%`;
const strip = (...marks) => svg("svg.bar", { "aria-hidden": true }, marks);
const block = (tone, from, width) => svg(`rect.mark.${tone}`, { x: along(from), width: along(width), y: 1, height: 8, rx: 2 });
const zero = () => svg("line.link", { x1: "50%", x2: "50%", y2: 10 });

/** Blocks end to end, each a tone and a share of the width. */
export function bar(...parts) {
  let end = 0;
  return strip(parts.filter(([, share]) => share > 0).map(([tone, share]) => block(tone, (end += share) - share, share)));
}

/** A share from -1 to 1, to either side of the middle. */
export const signedBar = (share) =>
  strip(zero(), block(share > 0 ? "warm" : "cool", 0.5 + Math.min(0, share) / 2, Math.abs(share) / 2));

export function intervalBar({ value, low, high }, reach, tone) {
  const x = (it) => along(0.5 + (0.47 * Math.max(-reach, Math.min(reach, it))) / reach);
  return strip(
    zero(),
    svg(`line.trace.${tone}`, { x1: x(low ?? -reach), x2: x(high ?? reach), y1: 5, y2: 5 }),
    svg(`circle.mark.${tone}`, { cx: x(value), cy: 5, r: 4 }),
  );
}
