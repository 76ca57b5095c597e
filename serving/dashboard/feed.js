// Everything the page shows, kept current. Large answers are fetched again only when they can have changed.

import { get } from "./api.js";

const VERSIONS = 40;
const SAMPLES = 60;
const RATE_OVER_US = 10e6;
const EXPERIMENT_EVERY_US = 10e6;

export const feed = { status: null, latency: null, decisions: [], versions: [], refused: [], experiment: null, samples: [] };
const fetchedAt = {};

async function whenChanged(name, stamp, fetchIt) {
  if (fetchedAt[name] === stamp) return;
  feed[name] = await fetchIt();
  fetchedAt[name] = stamp;
}

export async function refresh() {
  const [status, latency, decisions] = await Promise.all(["status", "latency", "decisions"].map((path) => get(path)));
  Object.assign(feed, { status, latency, decisions });
  feed.samples = [...feed.samples, sample(status, latency)].slice(-SAMPLES);
  const decided = decisions.findLast((decision) => decision.kind !== "waited")?.number;
  const running = status.experiment && `${status.experiment.started_us} ${Math.floor(status.now_us / EXPERIMENT_EVERY_US)}`;
  await Promise.all([
    whenChanged("versions", `${status.last_version} ${decided}`, () => versions(status.live_version)),
    whenChanged("refused", status.ledger.refused, () => get("unused?cause=refused&limit=5")),
    whenChanged("experiment", running, () => running && get("experiment")),
  ]);
}

async function versions(live) {
  const latest = await get(`versions?last=${VERSIONS}`);
  return live < latest[0]?.version && live ? [await get(`versions/${live}`), ...latest] : latest;
}

/** Ingest commits in bursts, so a rate spans several ledgers. A rebuild counts afresh, and has no rate. */
function sample({ now_us, ledger, rebuilding }, latency) {
  const before = feed.samples.find((it) => now_us - it.now_us <= RATE_OVER_US) ?? feed.samples.at(-1);
  const comparable = before && !rebuilding && !before.rebuilding && now_us > before.now_us;
  const rate = (cause) => Math.max(0, ((ledger[cause] - before.ledger[cause]) * 1e6) / (now_us - before.now_us));
  const rates = comparable ? Object.fromEntries(Object.keys(ledger).map((cause) => [cause, rate(cause)])) : {};
  return { now_us, ledger, rebuilding, rates, p99_ms: latency.p99_ms };
}
