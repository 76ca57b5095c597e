"""Choosing features from the examples themselves, and keeping their quantiles current."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from trainer.lesson import Lesson
from warmrank_core.arrays import Array, distinct, owners_of, run_starts
from warmrank_core.clock import DAY_US
from warmrank_core.features.affinities import ITEM_ID
from warmrank_core.features.bags import Bags, Document, field_key, one_entry_each, scalars
from warmrank_core.features.encode import FINE_BUCKETS, QUANTILES
from warmrank_core.features.leaks import gives_label_away
from warmrank_core.features.situation import HISTORY, HOUR, RATES, USER_ID, WEEKDAY, Numbers, number_column
from warmrank_core.features.spec import Feature, Side
from warmrank_core.settings import DeclaredFeature, FeatureSettings

MAX_FEATURES = 256
_SAMPLED_DOCUMENTS = 1000
_SAMPLED_NUMBERS = 50_000
_MAX_DISCRETE_VALUES = 200
# Edges start to move once some share of values is this far from its quantile, and move this far in a run.
_DRIFT, _MAX_MOVE = 0.1, 0.04
# Before a whole day or week has been seen, these would only soak up the bias.
_NEEDS_SPAN_US = {HOUR: DAY_US, WEEKDAY: 7 * DAY_US}
# Counts that matter only as parts of a rate.
_NOT_FEATURES = {"item_recently_acted", "user_recently_acted"}
_UNDECLARED = DeclaredFeature()


@dataclass
class _Sighting:
    rows: int = 0
    numbers: int = 0
    words: int = 0
    values: list[Any] = field(default_factory=list)


class Discovery:
    def __init__(self, lesson: Lesson, settings: FeatureSettings, usual_rate: float) -> None:
        self._lesson, self._settings, self._usual_rate = lesson, settings, usual_rate
        count = len(lesson.labels)
        rows = np.sort(np.random.default_rng(0).choice(count, min(count, _SAMPLED_DOCUMENTS), replace=False))
        self._sampled = len(rows)
        self._sightings = _sightings(lesson.documents(rows))

    def features(self, known: tuple[Feature, ...], kept_out: list[str], span_us: int) -> tuple[Feature, ...]:
        """The known features that are still wanted as they are, then new ones. Leaks join `kept_out`."""
        situation, declared = self._lesson.situation, self._settings.declare
        chosen = {f.name: f for f in known if self._wanted(f.name) and _agrees(f, declared.get(f.name))}
        computed = [*situation.query_numbers, *situation.pair_numbers]
        rates = [name for name, (acted, _) in RATES.items() if acted in computed]
        seen = [
            name for name, sighting in self._sightings.items() if sighting.rows >= self._settings.min_count
        ]
        for name in [*declared, *computed, *rates, *seen]:
            barred = name in kept_out or name in _NOT_FEATURES
            if self._lesson.span_us is not None:
                barred |= span_us < _NEEDS_SPAN_US.get(name, 0)
            if name in chosen or not self._wanted(name) or (barred and name not in declared):
                continue
            feature = self._describe(name, declared.get(name, _UNDECLARED))
            if feature and name not in declared and self._leaks(feature):
                kept_out.append(name)
            elif feature and len(chosen) < MAX_FEATURES:
                chosen[name] = feature
        return tuple(chosen.values())

    def presence(self, feature: Feature) -> float:
        """The share of rows that have a feature which events supply; computed ones count as always there."""
        if "." not in feature.name or feature.name.startswith(("overlap.", "gap.")):
            return 1.0
        return self._sightings.get(feature.name, _Sighting()).rows / self._sampled

    def refitted(self, feature: Feature) -> Feature:
        """The feature, kept current with this lesson's values."""
        feature = replace(feature, presence=round((feature.presence + self.presence(feature)) / 2, 4))
        if feature.kind != "number":
            return feature
        values = self._numbers(feature.name, feature.side)
        # A counter starts with few values and outgrows them. The margin keeps a borderline number as it is.
        count = int(run_starts(values).sum()) // 2
        return replace(
            feature,
            edges=_drifted(feature.edges, values) if feature.scale == "quantile" else feature.edges,
            discrete=feature.discrete and count <= _MAX_DISCRETE_VALUES,
            few_values=feature.few_values and count <= FINE_BUCKETS,
        )

    def distinct_values(self, feature: Feature) -> int:
        bags = self._source(feature.side)[0]
        return len(distinct(bags.entries["value"][bags.entries["field"] == field_key(feature.name)]))

    def _wanted(self, name: str) -> bool:
        # Ignoring an item's field also ignores what is made from it.
        prefix, _, rest = name.partition(".")
        return not {name, f"item.{rest}" if prefix in ("overlap", "gap") else name} & set(
            self._settings.ignore
        )

    def _describe(self, name: str, declared: DeclaredFeature) -> Feature | None:
        side = self._side(name)
        kind = declared.kind or _implied_kind(declared) or self._kind(name, side)
        if kind is None:
            return None
        feature = Feature(name, side, kind, hash_buckets=declared.hash_buckets or 0)
        feature = replace(feature, presence=self.presence(feature))
        if kind != "number":
            return feature
        if declared.boundaries:
            return replace(feature, scale="boundaries", edges=tuple(sorted(declared.boundaries)))
        values = self._numbers(name, side)
        count = len(distinct(values))
        if not count or (count == 1 and (feature.presence == 1 or declared.scale == "minmax")):
            return None  # nothing to fit edges to yet
        edges = values[[0, -1]] if declared.scale == "minmax" else _quantiles(values)
        discrete = count <= min(_MAX_DISCRETE_VALUES, len(values) // 20)
        return replace(
            feature,
            scale=declared.scale,
            edges=tuple(edges.tolist()),
            discrete=discrete,
            few_values=discrete and count <= FINE_BUCKETS,
        )

    def _side(self, name: str) -> Side:
        if self._lesson.span_us is None:
            return "pair"
        if name == ITEM_ID or name.startswith("item."):
            return "item"
        computed = number_column(self._lesson.situation.query_numbers, name, self._usual_rate) is not None
        of_query = name in (USER_ID, HISTORY, HOUR, WEEKDAY) or name.startswith(("query.", "user."))
        return "query" if computed or of_query else "pair"

    def _kind(self, name: str, side: Side) -> Literal["category", "text", "number"] | None:
        if number_column(self._source(side)[1], name, self._usual_rate) is not None:
            return "number"
        if (sighting := self._sightings.get(name)) is None:
            return None
        values = len(sighting.values)
        if sighting.numbers > values / 2 and values == sighting.rows:
            return "number"
        return "text" if sighting.words >= 2.2 * values or _is_free_text(sighting) else "category"

    def _source(self, side: Side) -> tuple[Bags, Numbers]:
        situation = self._lesson.situation
        if side == "item":
            return situation.items, {}
        return (
            (situation.query, situation.query_numbers)
            if side == "query"
            else (situation.pair, situation.pair_numbers)
        )

    def _numbers(self, name: str, side: Side) -> Array:
        """A sorted sample of a feature's values."""
        bags, numbers = self._source(side)
        values = number_column(numbers, name, self._usual_rate)
        if values is None:
            rows = len(bags.offsets) - 1
            entries = bags.take(np.arange(0, rows, 1 + rows // _SAMPLED_NUMBERS)).entries
            values = entries["number"][entries["field"] == field_key(name)]
        values = values[:: 1 + len(values) // _SAMPLED_NUMBERS].astype(np.float32)
        return np.sort(values[np.isfinite(values)])

    def _leaks(self, feature: Feature) -> bool:
        """Only what is logged with a request can have been written after its outcome."""
        if self._lesson.span_us is None or not feature.name.startswith(("query.", "shown.")):
            return False
        rows = np.arange(0, len(self._lesson.labels), 1 + len(self._lesson.labels) // 10_000)
        picked = owners_of(self._lesson.situation.offsets)[rows] if feature.side == "query" else rows
        entries = one_entry_each(self._source(feature.side)[0].take(picked), feature.name)
        values = entries["number"] if feature.kind == "number" else entries["value"].astype(np.int64)
        return gives_label_away(values, self._lesson.labels[rows])


def _sightings(documents: list[Document]) -> dict[str, _Sighting]:
    sightings: dict[str, _Sighting] = {}
    for document in documents:
        names = set()
        for name, value, is_word in scalars(document, ""):
            sighting = sightings.setdefault(name, _Sighting())
            sighting.rows += name not in names
            names.add(name)
            if is_word:
                sighting.words += 1
            else:
                sighting.numbers += type(value) in (int, float)
                sighting.values.append(value)
    return sightings


def _is_free_text(sighting: _Sighting) -> bool:
    """Many values of several words, whose words recur more than the values do."""
    texts = {value for value in sighting.values if type(value) is str and " " in value}
    words = Counter(word for text in texts for word in text.lower().split())
    return sighting.words > 0 and len(texts) >= 50 and len(words) < len(texts)


def _implied_kind(declared: DeclaredFeature) -> Literal["category", "number"] | None:
    if declared.boundaries or declared.scale == "minmax":
        return "number"
    return "category" if declared.hash_buckets or declared.embeddings else None


def _agrees(feature: Feature, declared: DeclaredFeature | None) -> bool:
    """Whether a feature can stay as it is, and so stay warm, under what is declared for it now."""
    declared = declared or _UNDECLARED
    scale = "boundaries" if declared.boundaries else declared.scale
    return (
        (declared.kind or _implied_kind(declared) or feature.kind) == feature.kind
        and (declared.hash_buckets or 0) == feature.hash_buckets
        and (feature.kind != "number" or scale == feature.scale)
        and (not declared.boundaries or tuple(sorted(declared.boundaries)) == feature.edges)
    )


def _drifted(old_edges: tuple[float, ...], ordered: Array) -> tuple[float, ...]:
    """Edges that have drifted move a small step toward today's quantiles, so that scores never jump."""
    if len(ordered) < QUANTILES:
        return old_edges
    edges = np.array(old_edges, np.float32)
    points = distinct(np.concatenate((edges, _quantiles(ordered))))
    old = np.searchsorted(edges, points, "right") / len(edges)
    new = np.searchsorted(ordered, points, "right") / len(ordered)
    drift = abs(new - old).max()
    if drift <= _DRIFT:
        return old_edges
    blend = old + (new - old) * _MAX_MOVE / drift
    places = np.searchsorted(blend, (np.arange(len(edges)) + 0.5) / len(edges))
    return tuple(points[np.minimum(places, len(points) - 1)].tolist())


def _quantiles(ordered: Array) -> Array:
    return ordered[np.arange(1, QUANTILES) * len(ordered) // QUANTILES]
