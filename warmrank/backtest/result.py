"""How the model did beside the simpler ways to rank, and how far that can be trusted."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from registry.gate import shortfall
from registry.records import Version
from warmrank import text
from warmrank.push import Intake
from warmrank_core.arrays import Array
from warmrank_core.columns import to_numpy
from warmrank_core.examples.manifest import Manifest
from warmrank_core.measures.estimates import Difference, Quality
from warmrank_core.measures.quality import compare, measure
from warmrank_core.settings import GateSettings

_SCORES = pa.schema(
    {"request_id": pa.string(), "item_id": pa.string(), "label": pa.int8(), "score": pa.float64()}
)


class Rival(Struct):
    name: str
    quality: Quality
    # Warmrank's less the rival's, on the rows that both scored.
    difference: Difference


class Result(Struct):
    events: Intake
    examples: int
    positives: int
    versions: list[Version]
    # None if no version was ever live.
    quality: Quality | None
    rivals: list[Rival]
    warnings: list[str]


def judge(
    scored: pa.Table | None,
    intake: Intake,
    manifest: Manifest,
    versions: list[Version],
    waiting_for: str | None,
    gate: GateSettings,
) -> Result:
    ledger, totals = manifest.ledger, manifest.totals
    result = Result(intake, totals.examples, totals.positives, versions, None, [], [])
    if not any(version.status == "promoted" for version in versions):
        fate = "no request was scored" if scored is None else "these scores would not have been served"
        result.warnings.append(f"Nothing was promoted, so {fate}: {waiting_for}")
    if ledger.outside_window + ledger.unmatched > ledger.used / 20:
        result.warnings.append(
            f"{ledger.outside_window:,} actions came outside join.window_s, and "
            f"{ledger.unmatched:,} events matched no impression; see `warmrank inspect`"
        )
    if kept_out := sorted({name for version in versions for name in version.kept_out}):
        result.warnings.append(
            f"Kept out of training, for nearly giving the label away: {', '.join(kept_out)}"
        )
    if scored is None:
        return result

    labels, scores, requests, users = (
        to_numpy(scored[name]) for name in ("label", "score", "request", "user")
    )
    result.quality = quality = measure(labels, scores, requests, users)
    if reason := shortfall(quality.requests, quality.positives, quality.examples - quality.positives, gate):
        result.warnings.append(
            f"The test data is too thin to tell much: {reason.replace('the holdout', 'it')}"
        )
    for name, theirs in rival_scores(scored).items():
        both = np.isfinite(theirs)
        if both.any():
            rows = requests[both], users[both]
            their_quality = measure(labels[both], theirs[both], *rows, probabilities=False)
            difference = compare(labels[both], scores[both], theirs[both], *rows, probabilities=False)
            result.rivals.append(Rival(name, their_quality, difference))
    return result


def score_table(scored: pa.Table | None) -> pa.Table:
    return _SCORES.empty_table() if scored is None else scored.select(_SCORES.names)


def rival_scores(scored: pa.Table) -> dict[str, Array]:
    """NaN where a rival has no score."""
    return {
        "logged order": -to_numpy(scored["position"].cast(pa.float64())),
        "popularity": to_numpy(scored["popularity"]),
        "baseline_score": to_numpy(scored["baseline_score"]),
    }


def describe(result: Result) -> str:
    promoted = sum(version.status == "promoted" for version in result.versions)
    lines = [
        result.events.describe(5),
        f"{result.examples:,} examples, {result.positives:,} of them positive; "
        f"{promoted} of {len(result.versions)} versions promoted",
    ]
    if quality := result.quality:
        rows: list[Sequence[object]] = [
            ("", *text.QUALITY_HEADINGS, "examples"),
            ("Warmrank", *text.quality_cells(quality), quality.examples),
            *(
                (rival.name, *text.quality_cells(rival.quality), rival.quality.examples)
                for rival in result.rivals
            ),
        ]
        tested = (
            f"\nTested on {quality.examples:,} examples, {quality.positives:,} of them positive, from "
            f"{quality.requests:,} requests by {quality.users:,} users. Intervals are 95%, by user.\n"
        )
        lines += [tested, text.table(rows), "", *map(_comparison, result.rivals)]
    return "\n".join([*lines, *result.warnings])


def _comparison(rival: Rival) -> str:
    findings = []
    for name, change in (("AUC", rival.difference.auc), ("NDCG@10", rival.difference.ndcg)):
        if change:
            verdict = "better" if change.low > 0 else "worse" if change.high < 0 else "too close to tell"
            findings.append(f"{name} {text.interval(change, '+.4f')}, {verdict}")
    return f"Against {rival.name}: {'; '.join(findings) or 'too little data to compare'}"
