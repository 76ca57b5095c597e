"""What the next run would start from, learn and be judged on; or what it is waiting for."""

import dataclasses
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from registry.gate import shortfall
from registry.records import MAIN, Counts, Lineage, Progress, SetAside, Span, State
from registry.registry import Registry
from registry.runs import Request
from trainer.screen import screen, within
from trainer.start import Start, from_scratch, resume
from warmrank_core.arrays import Array, among, factorise, position_in, run_starts
from warmrank_core.clock import to_us
from warmrank_core.columns import to_numpy
from warmrank_core.examples.manifest import orders
from warmrank_core.examples.tapes import Tapes
from warmrank_core.settings import GateSettings, Settings

_HOLDOUT_SHARE = 0.2
# After a "wait" the gate needs evidence more than the model needs examples.
_HOLDOUT_SHARE_AFTER_WAIT = 0.5
# A challenger runs only after this share of new examples, which bounds its cost per example.
_CHALLENGER_NEW_SHARE = 0.2
# The usual label rate follows new holdouts at this pace, so that no single run can redefine it.
_RATE_PACE = 0.3
_PASSED_OVER_KEPT = 20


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
    usual_label_rate: float | None
    shift_accepted: bool
    # How many of the impressions are later than all that the live version has learned.
    fresh: int
    is_challenger: bool = False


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
    if tapes.manifest.rebuilding or has_new_orders(tapes):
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

    if request.from_scratch:
        return _split(request, state, from_scratch(tapes, lineage, settings, end), end, settings)
    plan = _split(request, state, resume(tapes, registry, lineage, settings, end), end, settings)
    if isinstance(plan, Plan) and _challenger_is_due(lineage, plan, settings):
        challenge = _split(request, state, from_scratch(tapes, lineage, settings, end), end, settings)
        # The live version must not have learned any of the holdout.
        if isinstance(challenge, Plan) and counts(challenge.holdout).from_us >= lineage.progress.until_us:
            return dataclasses.replace(challenge, is_challenger=True)
    return plan


def has_new_orders(tapes: Tapes) -> bool:
    """Then these tapes may hold a user who is to be forgotten, or a span that is to be excluded."""
    return orders(tapes.reader.files).last_number() > tapes.manifest.orders_done


def counts(labels: pa.Table) -> Counts:
    times_us = to_numpy(labels["time_us"])
    examples, positives = (int(to_numpy(labels[column]).sum()) for column in ("examples", "positives"))
    requests = len(factorise(to_numpy(labels["request"]))[0])
    return Counts(requests, examples, positives, int(times_us.min()), int(times_us.max()))


def _challenger_is_due(lineage: Lineage, plan: Plan, settings: Settings) -> bool:
    """Small losses that each pass the gate add up; a model trained from scratch now and then bounds them."""
    if plan.parent is None or plan.request.forced:
        return False
    learned = lineage.progress.examples
    each_request = counts(plan.train).examples / len(plan.train)
    cost = min(learned, each_request * settings.trainer.max_scratch_requests)
    return (
        lineage.promotions_since_challenger >= settings.trainer.challenger_every
        and learned - lineage.examples_at_challenger >= _CHALLENGER_NEW_SHARE * cost
    )


def _split(request: Request, state: State, start: Start, end: int, settings: Settings) -> Plan | Waiting:
    lineage, usual = state.lineage(request.lineage), start.progress.usual_label_rate
    labels = in_time_order(start.labels.filter(~within(start.labels, state.set_aside)))
    screened = screen(labels, usual, to_us(settings.gate.shift_lasts_s), state.accepted_us)
    usable, set_aside = labels.filter(screened.usable), tuple(screened.set_aside)
    is_undecided = bool(screened.undecided.any())

    # Rows that the live version has learned from would flatter it, so a holdout takes as few as it can.
    fresh = int((to_numpy(usable["time_us"]) > lineage.progress.until_us).sum())
    share = _HOLDOUT_SHARE_AFTER_WAIT if lineage.waits else _HOLDOUT_SHARE
    held = _holdout(usable, min(int(share * len(usable)), fresh), settings.gate)
    if isinstance(held, str) and is_undecided:
        reason = f"the label rate to recover: {set_aside[-1].reason}. If that is real, run `warmrank accept`"
        return Waiting(reason, set_aside)
    if isinstance(held, str):
        return Waiting(held, set_aside)

    train, holdout = usable.filter(~held), usable.filter(held)
    learned, judged = counts(train), counts(holdout)
    rate = judged.positives / judged.examples
    unseen = np.concatenate((to_numpy(holdout["position"]), to_numpy(labels["position"])[screened.undecided]))
    passed_over = (*start.progress.passed_over, *(set_aside[:-1] if is_undecided else set_aside))
    progress = replace(
        start.progress,
        position=end,
        unseen=_spans(np.sort(unseen)),
        until_us=max(start.progress.until_us, learned.to_us),
        examples=start.progress.examples + learned.examples,
        positives=start.progress.positives + learned.positives,
        usual_label_rate=rate
        if not usual or screened.shift_accepted
        else usual + _RATE_PACE * (rate - usual),
        passed_over=passed_over[-_PASSED_OVER_KEPT:],
    )
    return Plan(
        request,
        lineage,
        start.parent,
        train,
        holdout,
        progress,
        set_aside,
        usual,
        screened.shift_accepted,
        fresh,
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
        return f"more examples: {reason}, and {gate.min_requests:,} more requests to train on"
    least = bisect_left(range(len(labels)), True, key=lambda size: lacking(size) is None)
    to_train = int(totals[0][-1] - totals[0][least])
    if to_train < gate.min_requests:
        return (
            f"more examples: beside the gate's holdout there are {to_train:,} of the "
            f"{gate.min_requests:,} requests needed to train on"
        )
    most = int(np.searchsorted(totals[0], totals[0][-1] - gate.min_requests, "right")) - 1
    size = max(least, min(wanted, gate.max_holdout_requests, most))
    return among(requests[::-1], requests[:size])


def _spans(positions: Array) -> tuple[Span, ...]:
    starts = np.flatnonzero(run_starts(positions - np.arange(len(positions))))
    ends = np.append(starts[1:], len(positions)) - 1
    return tuple(zip(positions[starts].tolist(), (positions[ends] + 1).tolist(), strict=True))
