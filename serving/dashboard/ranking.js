// The box for trying a ranking.

import { post } from "./api.js";
import { byId, html, pill, show, table } from "./dom.js";
import { decimal, signed } from "./format.js";
import { bar } from "./marks.js";

const LIMIT = 20;
const TERMS = 2;

export function offerRanking() {
  byId("try").addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      show("ranking", result(await post("rank", request(Object.fromEntries(new FormData(event.target))))));
    } catch (error) {
      show("ranking", html("p.error", error.message));
    }
  });
}

function request({ user, items, features }) {
  const ids = items.split(",").map((id) => id.trim()).filter(Boolean);
  const known = { user_id: user.trim() || undefined, items: ids.length ? ids : undefined };
  const rest = JSON.stringify({ ...known, limit: LIMIT, log: false, explain: true });
  try {
    JSON.parse((features = features.trim() || "null"));
  } catch (error) {
    throw new Error(`The features are not JSON: ${error.message}`);
  }
  // They go as typed, since JavaScript would round a large integer id.
  return `{"features":${features},${rest.slice(1)}`;
}

function result({ version, items, arm, degraded }) {
  if (!items.length) return html("p.note", "Nothing to rank: name some items, or send item events to retrieve from.");
  const best = Math.max(...items.map((item) => item.score));
  const rows = items.map(({ item_id, score, explored, explanation }, place) => [
    place + 1,
    [html("code", item_id), explored && [" ", pill("cool", "explored")]],
    decimal(score),
    bar(["warm", score / best]),
    signed(explanation?.wide),
    signed(explanation?.deep),
    explanation?.terms.slice(0, TERMS).map(({ term, weight }) => html("p.note", html("code", `${signed(weight)} ${term}`))),
  ]);
  return [
    html("p.note",
      version ? `Ranked by version ${version}.` : "No version is live, so nothing is scored.",
      arm && ` This user is in the arm ${arm}.`,
      degraded && ` Out of reach: ${degraded.join(", ")}.`),
    table([">", "item", ">score", "", ">wide", ">deep", "strongest rules"], rows),
  ];
}
