// Polls the server, and draws the page.

import { keepToken, tokenOf } from "./api.js";
import { showDecisions } from "./decisions.js";
import { byId, notice, pill, show } from "./dom.js";
import { showExperiment } from "./experiment.js";
import { feed, refresh } from "./feed.js";
import { showHistory } from "./history.js";
import { showLedger } from "./ledger.js";
import { notices, showOverview } from "./overview.js";
import { offerRanking } from "./ranking.js";
import { offerRollback } from "./rollback.js";
import { showVersion } from "./version.js";

const POLL_MS = 2000;
// With no version chosen, the page follows the live one.
const chosen = { measure: "auc", version: null };
const signIn = byId("sign-in");

function draw() {
  if (!feed.status) return;
  const known = feed.versions.some((record) => record.version === chosen.version);
  const version = known ? chosen.version : (feed.status.live_version ?? feed.status.last_version);
  showExperiment(feed);
  showHistory(feed, { ...chosen, version });
  showVersion(feed, version);
  showLedger(feed);
  showDecisions(feed);
}

async function update() {
  const failure = await refresh().then(() => null, (error) => error);
  const isLocked = failure?.status === 401;
  signIn.hidden = !isLocked;
  byId("board").hidden = isLocked || !feed.status;
  document.body.classList.toggle("stale", failure !== null);
  if (feed.status) showOverview(feed);
  draw();
  if (!failure) return show("notices", notices(feed.status));
  show("health", isLocked ? pill("quiet", "Locked") : pill("bad", "Out of touch"));
  const cause = failure.status ? failure.message : "The server does not answer.";
  show("notices", !isLocked && notice("bad", "Not up to date", cause));
  signIn.querySelector(".error").textContent = isLocked && tokenOf("client") ? "That token was refused." : "";
}

function choose({ target }) {
  const { measure, version } = target.closest("[data-measure], [data-version]")?.dataset ?? {};
  if (measure) chosen.measure = measure;
  if (version) chosen.version = Number(version) === feed.status.live_version ? null : Number(version);
  draw();
}

byId("history").addEventListener("click", choose);
byId("chart").addEventListener("keydown", (event) => event.key === "Enter" && choose(event));
addEventListener("resize", draw);
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken("client", signIn.elements.token.value);
  signIn.reset();
  update();
});
offerRanking();
offerRollback(() => {
  chosen.version = null;
  update();
});

for (;;) {
  if (!document.hidden && signIn.hidden) await update().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
