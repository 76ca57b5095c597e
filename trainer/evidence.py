"""Measuring the artefact that will be served, and the live one, on a holdout that neither has seen."""

import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainer.export import export, int8_graph, worth_quantising
from trainer.model import Model
from trainer.train import Trained
from warmrank_core.arrays import Array, factorise_with_firsts
from warmrank_core.columns import to_numpy
from warmrank_core.examples.reader import Examples, in_chunks
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features import bags
from warmrank_core.features.situation import Situation
from warmrank_core.features.spec import SIDES, Spec
from warmrank_core.keys import key_of
from warmrank_core.measures.quality import auc
from warmrank_core.model.artefact import Artefact
from warmrank_core.model.scorer import Scorer, probability

SCORED_AT_ONCE = 50_000
_MAX_INT8_AUC_LOSS = 0.001
_TRIAL_CANDIDATES, _TRIAL_REPEATS = 200, 5
_SLICED_FEATURES, _SLICES_A_FEATURE, _MIN_SLICE_SHARE, _MAX_SLICED_VALUES = 4, 3, 0.1, 50


class Holdout:
    def __init__(self, tapes: Tapes, labels: pa.Table) -> None:
        self.chunks = list(in_chunks(tapes, labels, SCORED_AT_ONCE))
        self.labels = np.concatenate([chunk.labels for chunk in self.chunks])
        self.requests = np.concatenate([chunk.requests for chunk in self.chunks])
        self.users = np.concatenate([chunk.users for chunk in self.chunks])

    def column(self, name: str) -> Array:
        return np.concatenate([to_numpy(chunk.each(name)) for chunk in self.chunks])

    def logits(self, precisions: list[Scorer], live: Scorer | None) -> tuple[int, Array, Array | None]:
        """Which precision of the candidate to serve, its logits, and the live version's.

        The first chunk decides. Logits include each item's position, which the labels were subject to.
        """
        plain, chosen, ours, theirs = precisions[0], 0, list[Array](), []
        for chunk in self.chunks:
            inputs, positions = plain.inputs.make(chunk.situation), to_numpy(chunk.each("position"))
            prepared, effects = plain.prepare(inputs), plain.position_effects(positions)
            found = [
                it.finish(prepared).total + effects for it in ([precisions[chosen]] if ours else precisions)
            ]
            if len(found) > 1 and _is_harmless(chunk.labels, *found):
                chosen, found = 1, found[1:]
            ours.append(found[0])
            if live:
                is_alike = live.header.spec.encodes_like(plain.header.spec)
                logits = live.logits(inputs if is_alike else chunk.situation).total
                theirs.append(logits + live.position_effects(positions))
        return chosen, np.concatenate(ours), np.concatenate(theirs) if live else None

    def slices(self, spec: Spec) -> dict[str, Array]:
        """New users, and the commonest values of features with few."""
        slices = {}
        if "user_shown" in self.chunks[0].impressions.column_names:
            slices["new users"] = np.concatenate(
                [chunk.situation.query_numbers["user_shown"][chunk.owners] == 0 for chunk in self.chunks]
            )
        sliced = 0
        for feature in spec.features:
            if sliced == _SLICED_FEATURES:
                break
            if feature.kind != "category" or not feature.name.startswith(("query.", "user.", "item.")):
                continue
            values = np.concatenate([_one_value(chunk, feature.name) for chunk in self.chunks])
            distinct_values, codes, firsts = factorise_with_firsts(values)
            if 1 < len(distinct_values) <= _MAX_SLICED_VALUES:
                sliced, shares = sliced + 1, np.bincount(codes) / len(codes)
                for code in np.argsort(-shares)[:_SLICES_A_FEATURE]:
                    if shares[code] >= _MIN_SLICE_SHARE:
                        slices[
                            self._slice_name(feature.name, int(firsts[code]), int(distinct_values[code]))
                        ] = codes == code
        return slices

    def _slice_name(self, feature: str, row: int, value: int) -> str:
        for chunk in self.chunks:
            if row < len(chunk):
                break
            row -= len(chunk)
        for name, found, _ in bags.scalars(chunk.documents(np.array([row]))[0], ""):
            if name == feature and key_of(text := bags.as_text(found)) == value:
                return f"{feature}={text}"
        return f"{feature} is missing"


class Served(NamedTuple):
    artefact: Artefact
    scorer: Scorer
    logits: Array
    live_logits: Array | None
    parity_error: float


def prepare_to_serve(
    model: Model, trained: Trained, holdout: Holdout, live: Scorer | None, allow_int8: bool
) -> Served:
    """The artefact gets an int8 graph if that is faster and costs next to no AUC."""
    artefacts, probe = [export(model)], trained.probe
    scorers = [plain := Scorer(artefacts[0])]
    probed = plain.logits(probe.situation).total + plain.position_effects(to_numpy(probe.each("position")))
    if allow_int8 and worth_quantising(model) and np.isfinite(probed).all():
        inputs = plain.network_inputs(probe.situation)
        first_layer = model.dense["first.bias"] + sum(
            inputs[side] @ model.dense[f"first.{side}"] for side in SIDES
        )
        artefacts.append(
            Artefact(model.header, artefacts[0].arrays | {"graph.int8": int8_graph(model, first_layer)})
        )
        scorers.append(Scorer(artefacts[1]))
    chosen, logits, live_logits = holdout.logits(scorers, live)
    parity_error = float(abs(probed - trained.probe_logits).max())
    return Served(artefacts[chosen], scorers[chosen], logits, live_logits, parity_error)


def _is_harmless(labels: Array, exact: Array, rounded: Array) -> bool:
    if not np.isfinite(exact).all():
        return False
    before, after = (auc(labels, probability(logits)) for logits in (exact, rounded))
    return before is not None and after is not None and before - after <= _MAX_INT8_AUC_LOSS


def latency_ms(scorer: Scorer, examples: Examples) -> float:
    """CPU time to score one request of 200 candidates whose parts are cached, as a warm server would."""
    whole, rows = examples.situation, np.arange(_TRIAL_CANDIDATES) % len(examples)
    items = whole.items.take(whole.item_of_row[rows])
    request = Situation(
        whole.query.take(rows[:1]),
        {name: values[:1] for name, values in whole.query_numbers.items()},
        items,
        np.array([0, len(rows)]),
        np.arange(len(rows)),
        whole.pair.take(rows),
        {name: values[rows] for name, values in whole.pair_numbers.items()},
    )
    parts, times = scorer.item_parts(items), []
    for _ in range(_TRIAL_REPEATS):
        start = time.thread_time()
        scorer.logits_from_parts(request, parts, request.item_of_row)
        times.append(time.thread_time() - start)
    return min(times) * 1000


def _one_value(examples: Examples, feature: str) -> Array:
    situation = examples.situation
    source, picks = (
        (situation.items, situation.item_of_row)
        if feature.startswith("item.")
        else (situation.query, examples.owners)
    )
    return bags.one_entry_each(source, feature)["value"][picks]
