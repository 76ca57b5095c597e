"""A decision in one line, as the trainer's log and `warmrank watch` give it."""

from registry.records import MAIN, Decision


def describe_decision(decision: Decision) -> str:
    record = decision.record
    if record is None:
        subject = f", version {decision.version}" if decision.version else ""
        return (
            f"{'the gate waits' if decision.kind == 'waited' else decision.kind}{subject}: {decision.reason}"
        )
    origin = f"parent {record.parent}" if record.parent else "from scratch"
    lineage = "" if record.lineage == MAIN else f", variant {record.lineage}"
    auc = f", AUC {record.quality.auc.value:.3f}" if record.quality.auc else ""
    return (
        f"version {record.version} {decision.kind} ({origin}{lineage}, "
        f"{record.trained_on.examples:,} examples{auc}): {decision.reason}"
    )
