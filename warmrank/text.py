"""Records as text for the terminal."""

from collections.abc import Sequence

import msgspec

from registry.records import MAIN, Counts, Result, Version
from registry.status import Status
from warmrank_core.clock import duration, iso
from warmrank_core.measures.estimates import Estimate, Quality

_MARKS = {True: "pass", False: "FAIL", None: "wait"}
QUALITY_HEADINGS = ("AUC", "NDCG@10", "log loss", "calibration")


def table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    cells = [
        ["-" if cell is None else f"{cell:,}" if type(cell) is int else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def interval(estimate: Estimate | None, form: str = ".4f") -> str | None:
    if estimate is None:
        return None
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"


def quality_cells(quality: Quality) -> list[str | None]:
    return [
        *map(interval, (quality.auc, quality.ndcg, quality.log_loss)),
        interval(quality.calibration, ".2f"),
    ]


def versions(records: list[Version], live: int | None) -> str:
    if not records:
        return "there is no version yet; `warmrank status` says what the first one needs"
    rows: list[Sequence[object]] = [
        ("version", "parent", "status", "created", "examples", "AUC", "log loss", "against")
    ]
    for record in records:
        loss, other = record.quality.log_loss, record.baseline_quality and record.baseline_quality.log_loss
        rows.append(
            (
                str(record.version),
                record.parent and str(record.parent),
                _standing(record) + (", live" if record.version == live else ""),
                iso(record.created_us),
                record.trained_on.examples,
                record.quality.auc and f"{record.quality.auc.value:.4f}",
                loss and f"{loss.value:.4f}",
                f"{loss.value / other.value - 1:+.2%} on {record.compared_with}" if loss and other else None,
            )
        )
    return table(rows)


def version(record: Version) -> str:
    origin = f"warm-started from version {record.parent}" if record.parent else "trained from scratch"
    qualities = {
        f"version {record.version}": record.quality,
        f"version {record.compared_with}": record.baseline_quality,
        "baseline_score": record.shadowed_quality,
    }
    sections: dict[str, Sequence[Sequence[object]]] = {
        "On the holdout, with 95% intervals": [
            ("", *QUALITY_HEADINGS),
            *((name, *quality_cells(quality)) for name, quality in qualities.items() if quality),
        ],
        "The gate": [(_MARKS[check.passed], check.name, check.explanation) for check in record.checks],
        "Set aside": [(iso(span.from_us), iso(span.to_us), span.reason) for span in record.set_aside],
        "Table rows": [
            ("feature", "kind", "kept", "added", "expired"),
            *((it.name, it.kind, it.kept, it.added, it.expired) for it in record.features),
        ],
        "Crosses proposed from the data": [(" x ".join(cross),) for cross in record.proposed_crosses],
        "Kept out, for nearly giving the label away": [(name,) for name in record.kept_out],
        "The strongest rules": [(f"{rule.weight:+.3f}", rule.term) for rule in record.rules],
    }
    head = (
        f"Version {record.version}, {_standing(record)}: {record.reason}\n"
        f"Made {iso(record.created_us)} in {record.seconds:g} s, {origin}, "
        f"served in {'int8' if record.int8 else 'float'}.\n"
        f"Trained on {counts(record.trained_on)}.\nHeld out {counts(record.held_out)}."
    )
    return "\n\n".join([head, *(f"{title}\n{table(rows, '  ')}" for title, rows in sections.items() if rows)])


def status(found: Status) -> str:
    live = "none yet"
    if found.live_version and found.live_since_us:
        live = f"version {found.live_version}, for {duration(found.now_us - found.live_since_us)}"
    ledger = msgspec.structs.asdict(found.ledger)
    causes = " + ".join(
        f"{count:,} {cause.replace('_', ' ')}" for cause, count in ledger.items() if cause != "received"
    )
    rows = [
        ("live", live + (", pinned" if found.pinned else "")),
        (
            "examples",
            f"{found.examples:,}, {found.positives:,} of them positive, from {found.requests:,} requests",
        ),
        ("events", f"{found.ledger.received:,} received = {causes}"),
        *([("lag", f"{found.lag:,} events are in the log and not yet landed")] if found.lag else []),
        ("profiles", f"{found.items:,} items, {found.users:,} users"),
        *(("waiting", what) for what in found.waiting),
        *(
            ("set aside", f"{iso(span.from_us)} to {iso(span.to_us)}: {span.reason}")
            for span in found.set_aside
        ),
        *([("experiment", found.experiment.name)] if found.experiment else []),
        *(
            ("not sent", f"{name} was trained on, but rank calls do not send it")
            for name in found.unsent_features
        ),
        *(
            (
                role.role,
                f"{role.host}, pid {role.pid}" + "".join(f", has version {v}" for v in role.loaded_versions),
            )
            for role in found.roles
        ),
        *(("PROBLEM", problem) for problem in found.problems),
    ]
    return table(rows)


def result(of: Result) -> str:
    stopped = f"to {iso(of.stopped_us)}" if of.stopped_us else "on"
    rows: list[Sequence[object]] = [
        ("arm", "version", "share", "users", "examples", "positives", "rate", "lift", "verdict")
    ]
    for arm in of.arms:
        share, rate = f"{100 * arm.share:g}%", None if arm.rate is None else f"{arm.rate:.2%}"
        counted = (arm.users, arm.examples, arm.positives)
        rows.append(
            (
                arm.name,
                arm.version and str(arm.version),
                share,
                *counted,
                rate,
                interval(arm.lift, "+.1%"),
                arm.verdict,
            )
        )
    warning = f"\nWARNING: {of.split_warning}" if of.split_warning else ""
    return f"{of.name}, from {iso(of.started_us)} {stopped}\n{table(rows, '  ')}{warning}"


def counts(of: Counts) -> str:
    return (
        f"{of.examples:,} examples, {of.positives:,} of them positive, from {of.requests:,} requests "
        f"between {iso(of.from_us)} and {iso(of.to_us)}"
    )


def _standing(record: Version) -> str:
    variant = "" if record.lineage == MAIN else f" in variant {record.lineage}"
    return record.status + variant + (", rolled back" if record.rolled_back else "")
