"""What the next run would start from, learn and be judged on; or what it is waiting for."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from registry.gate import shortfall
from registry.records import MAIN, Counts, Lineage, Progress, SetAside, Span, State
from registry.registry import Registry
from registry.runs import Request
from trainer.screen import screen
from warmrank_core.arrays import Array, among, factorise, position_in, run_starts
from warmrank_core.clock import END_US, to_us
from warmrank_core.columns import to_numpy
from warmrank_core.examples.reader import outline
from warmrank_core.examples.tapes import Tapes
from warmrank_core.settings import GateSettings, Settings

_HOLDOUT_SHARE = 0.2
# After a "wait" the gate needs evidence more than the model needs examples.
_HOLDOUT_SHARE_AFTER_WAIT = 0.5
# A challenger runs only after this share of new examples, which bounds its cost per example.
_CHALLENGER_NEW_SHARE = 0.2
# With this share of its positives revised since it passed them, a lineage goes back to learn them again.
_REVISED_SHARE, _MIN_REVISED = 0.1, 50


@dataclass(frozen=True)
class Plan:
    request: Request
    lineage: Lineage
    # The version to warm-start from.
    parent: int | None
    # Outlines, in time order.
    train: pa.Table
    holdout: pa.Table
    # Where the lineage will stand if the candidate is promoted.
    progress: Progress
    set_aside: tuple[SetAside, ...]
    shift_accepted: bool
    is_challenger: bool


@dataclass(frozen=True)
class Waiting:
    reason: str
    set_aside: tuple[SetAside, ...] = ()


def plan_run(
    tapes: Tapes, registry: Registry, settings: Settings, request: Request, end: int | None = None
) -> Plan | Waiting:
    """`end` hides the labels from that position on, for a replay in simulated time."""
    state, generation = registry.state(), tapes.manifest.generation
    lineage, end = state.lineage(request.lineage), tapes["labels"].end if end is None else end
    if tapes.manifest.rebuilding:
        return Waiting("ingest to finish rebuilding the examples")
    if request.lineage == MAIN and state.experiment and state.experiment.canary:
        return Waiting(f"the result of {state.experiment.name}")
    if (
        not request.forced
        and lineage.promoted
        and (generation, end) == (lineage.progress.generation, lineage.progress.position)
    ):
        return Waiting("new examples")
    if not request.forced and (generation, end) < lineage.retry_at:
        return Waiting(f"{lineage.retry_at[1] - end:,} more requests, before the gate is asked again")

    parent, progress, labels = _starting_point(tapes, registry, lineage, settings, end, request.from_scratch)
    plan = _split(request, state, lineage, parent, progress, labels, end, settings, is_challenger=False)
    if isinstance(plan, Plan) and parent is not None and _challenger_is_due(lineage, plan, settings):
        everything = _from_scratch(tapes, settings, end)
        challenge = _split(
            request, state, lineage, None, Progress(generation), everything, end, settings, True
        )
        # The live version must not have learned any of the holdout.
        if isinstance(challenge, Plan) and counts(challenge.holdout).from_us >= lineage.progress.until_us:
            return challenge
    return plan


def counts(labels: pa.Table) -> Counts:
    times_us = to_numpy(labels["time_us"])
    examples, positives = (int(to_numpy(labels[column]).sum()) for column in ("examples", "positives"))
    requests = len(factorise(to_numpy(labels["request"]))[0])
    return Counts(requests, examples, positives, int(times_us.min()), int(times_us.max()))


def _starting_point(
    tapes: Tapes, registry: Registry, lineage: Lineage, settings: Settings, end: int, from_scratch: bool
) -> tuple[int | None, Progress, pa.Table]:
    """The parent, its progress, and the outline of what it has not learned."""
    generation, progress = tapes.manifest.generation, lineage.progress
    if from_scratch or lineage.parent is None:
        return None, Progress(generation), _from_scratch(tapes, settings, end)

    if progress.generation == generation:
        labels = outline(tapes, [*progress.unseen, (progress.position, end)])
        passed = to_numpy(labels["revision"])
        progress = replace(progress, revised=progress.revised + int(passed.sum()))
        if not passed.any() or progress.revised < max(_MIN_REVISED, _REVISED_SHARE * progress.positives):
            return lineage.parent, progress, labels.filter(~passed)
        wrong_from_us = int(to_numpy(labels["time_us"])[passed].min())
    else:
        wrong_from_us = END_US

    # What was learned has changed: go back to the last version that had learned none of that.
    for version in reversed(lineage.promoted):
        progress = registry.version(version).progress
        if progress.until_us < min([wrong_from_us, *tapes.manifest.changed_from_us[progress.generation :]]):
            labels = _from_scratch(tapes, settings, end)
            progress = replace(progress, generation=generation, revised=0)
            return version, progress, labels.filter(to_numpy(labels["time_us"]) > progress.until_us)
    return None, Progress(generation), _from_scratch(tapes, settings, end)


def _from_scratch(tapes: Tapes, settings: Settings, end: int) -> pa.Table:
    return outline(tapes, [(end - settings.trainer.max_scratch_requests, end)])


def _challenger_is_due(lineage: Lineage, plan: Plan, settings: Settings) -> bool:
    """Small losses that each pass the gate add up; a model trained from scratch now and then bounds them."""
    learned = lineage.progress.examples
    each_request = counts(plan.train).examples / len(plan.train)
    cost = min(learned, each_request * settings.trainer.max_scratch_requests)
    return (
        lineage.promotions_since_challenger >= settings.trainer.challenger_every
        and learned - lineage.examples_at_challenger >= _CHALLENGER_NEW_SHARE * cost
    )


def _split(
    request: Request,
    state: State,
    lineage: Lineage,
    parent: int | None,
    progress: Progress,
    labels: pa.Table,
    end: int,
    settings: Settings,
    is_challenger: bool,
) -> Plan | Waiting:
    labels = in_time_order(labels)
    for span in state.set_aside:
        times_us = to_numpy(labels["time_us"])
        labels = labels.filter((times_us < span.from_us) | (times_us > span.to_us))
    columns = (to_numpy(labels[column]).astype(np.int64) for column in ("time_us", "examples", "positives"))
    lasts_us = to_us(settings.gate.shift_lasts_s)
    screened = screen(*columns, lineage.usual_label_rate, lasts_us, state.accepted_until_us)
    usable, set_aside = labels.filter(screened.usable), tuple(screened.set_aside)

    # Rows that the live version has learned from would flatter it, so a holdout takes as few as it can.
    fresh = int((to_numpy(usable["time_us"]) > lineage.progress.until_us).sum())
    share = _HOLDOUT_SHARE_AFTER_WAIT if lineage.waits else _HOLDOUT_SHARE
    held = _holdout(usable, min(int(share * len(usable)), fresh), settings.gate)
    if isinstance(held, str):
        if screened.undecided.any():
            reason = (
                f"the label rate to recover: {set_aside[-1].reason}. If that is real, run `warmrank accept`"
            )
            return Waiting(reason, set_aside)
        return Waiting(held, set_aside)

    train, holdout = usable.filter(~held), usable.filter(held)
    learned = counts(train)
    unseen = np.concatenate((to_numpy(holdout["position"]), to_numpy(labels["position"])[screened.undecided]))
    progress = replace(
        progress,
        position=end,
        unseen=_spans(np.sort(unseen)),
        until_us=max(progress.until_us, learned.to_us),
        examples=progress.examples + learned.examples,
        positives=progress.positives + learned.positives,
    )
    return Plan(
        request, lineage, parent, train, holdout, progress, set_aside, screened.shift_accepted, is_challenger
    )


def in_time_order(labels: pa.Table) -> pa.Table:
    return labels.take(np.lexsort((to_numpy(labels["request"]), to_numpy(labels["time_us"]))))


def _holdout(labels: pa.Table, wanted: int, gate: GateSettings) -> Array | str:
    """A mask of the latest whole requests, enough for the gate; or how much more is needed."""
    requests = to_numpy(labels["request"])[::-1]
    positives = to_numpy(labels["positives"])[::-1].astype(np.int64)
    negatives = to_numpy(labels["examples"])[::-1] - positives
    is_last = position_in(requests, requests) == np.arange(len(requests))
    totals = [np.concatenate(([0], np.cumsum(column))) for column in (is_last, positives, negatives)]

    def lacking(size: int) -> str | None:
        requests, positives, negatives = (int(total[size]) for total in totals)
        return shortfall(requests, positives, negatives, gate)

    if reason := lacking(len(labels)):
        return f"more examples: {reason}, and as many requests again are needed to train on"
    least = bisect_left(range(len(labels)), True, key=lambda size: lacking(size) is None)
    to_train = int(totals[0][-1] - totals[0][least])
    if to_train < gate.min_requests:
        return f"more examples: beside the gate's holdout there are {to_train:,} of the {gate.min_requests:,} requests needed to train on"
    most = int(np.searchsorted(totals[0], totals[0][-1] - gate.min_requests, "right")) - 1
    size = max(least, min(wanted, gate.max_holdout_requests, most))
    return among(requests[::-1], requests[:size])


def _spans(positions: Array) -> tuple[Span, ...]:
    starts = np.flatnonzero(run_starts(positions - np.arange(len(positions))))
    ends = np.append(starts[1:], len(positions)) - 1
    return tuple(zip(positions[starts].tolist(), (positions[ends] + 1).tolist(), strict=True))
