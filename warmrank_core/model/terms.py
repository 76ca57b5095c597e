"""Naming one example's wide terms, as in AND(history=chess, item_id=go). Keys alone cannot be read back."""

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from warmrank_core.arrays import Array
from warmrank_core.features.bags import Document, as_text, scalars
from warmrank_core.features.encode import (
    COARSE,
    COARSE_BUCKETS,
    FINE,
    FINE_BUCKETS,
    MISSING,
    QUANTILES,
    salts,
)
from warmrank_core.features.inputs import Inputs
from warmrank_core.features.spec import SIDES, Feature, Spec
from warmrank_core.keys import key_of, mix

# Finds the text that a feature's key was made from.
TextFinder = Callable[[Feature, int], str | None]


class ExampleKeys:
    """One example's keys in a line, a run for each feature and then for each cross."""

    def __init__(self, inputs: Inputs, row: int) -> None:
        self.starts: list[int] = []
        self.numbers: list[float] = []
        keys, count = [], 0
        for encoded, picked in zip(inputs[:4], (*inputs.picks[:, row].tolist(), row), strict=True):
            offsets = encoded.offsets[
                picked * encoded.features : (picked + 1) * encoded.features + 1
            ].tolist()
            keys.append(encoded.keys[offsets[0] : offsets[-1]])
            self.starts += [count + offset - offsets[0] for offset in offsets[:-1]]
            self.numbers += [np.nan] * (encoded.features - len(encoded.raw)) + encoded.raw[:, picked].tolist()
            count += len(keys[-1])
        self.starts.append(count)
        self.keys: Array = np.concatenate(keys)


class TermNamer:
    def __init__(self, spec: Spec) -> None:
        self._features = [feature for side in SIDES for feature in spec.on(side)]
        columns = {feature.name: column for column, feature in enumerate(self._features)}
        self._crosses = [[columns[name] for name in cross] for cross in spec.crosses]
        # The names that need no document. Two keys can share one, where a coarse and a fine bucket coincide.
        self.fixed: dict[int, str] = {}
        for feature in self._features:
            names = _fixed_names(feature)
            self.fixed.update(zip(_keys(feature, list(names)), names.values(), strict=True))

    def name(self, inputs: Inputs, row: int, document: Document) -> dict[int, str]:
        """Every term of an example, by its key."""
        example, find_text = ExampleKeys(inputs, row), texts_in(document)
        return {key: self.term(example, place, find_text) for place, key in enumerate(example.keys.tolist())}

    def term(self, example: ExampleKeys, place: int, find_text: TextFinder) -> str:
        """The name of the key at one place."""
        starts = example.starts
        column = bisect_right(starts, place) - 1
        if column >= len(self._features):
            names, combination = [], place - starts[column]
            for part in self._crosses[column - len(self._features)]:
                values = 1 if self._features[part].kind == "number" else starts[part + 1] - starts[part]
                combination, value = divmod(combination, values)
                names.append(self.term(example, starts[part] + value, find_text))
            return f"AND({', '.join(names)})"
        feature, key = self._features[column], int(example.keys[place])
        if key in self.fixed:
            return self.fixed[key]
        if feature.kind == "number":
            return f"{feature.name}={example.numbers[column]:g}"
        text = find_text(feature, key)
        return f"{feature.name}={'?' if text is None else text}"


def texts_in(document: Document) -> TextFinder:
    """`document` is an example's fields, nested so that their paths are the features' names."""
    values, texts = scalars(document, ""), dict[str, dict[int, str]]()

    def find_text(feature: Feature, key: int) -> str | None:
        if feature.name not in texts:
            own = [as_text(value) for name, value, _ in values if name == feature.name]
            keys = _keys(feature, [_value_key(feature, text) for text in own])
            texts[feature.name] = dict(zip(keys, own, strict=True))
        return texts[feature.name].get(key)

    return find_text


def _keys(feature: Feature, value_keys: list[int]) -> list[int]:
    keys: list[int] = mix(salts([feature]), np.array(value_keys, np.uint64)).tolist()
    return keys


def _value_key(feature: Feature, text: str) -> int:
    return int(FINE) + key_of(text) % feature.hash_buckets if feature.hash_buckets else key_of(text)


def _fixed_names(feature: Feature) -> dict[int, str]:
    names = {int(MISSING): f"{feature.name} is missing"}
    if feature.kind != "number":
        return names
    inner = (
        np.linspace(feature.edges[0], feature.edges[-1], QUANTILES)[1:]
        if feature.scale == "minmax"
        else feature.edges
    )
    edges = [-np.inf, *inner, np.inf]
    steps = {COARSE: QUANTILES // COARSE_BUCKETS, FINE: QUANTILES // FINE_BUCKETS}
    for base, step in ({COARSE: 1} if feature.scale == "boundaries" else steps).items():
        for bucket, start in enumerate(range(0, len(edges) - 1, step)):
            low, high = edges[start], edges[min(start + step, len(edges) - 1)]
            names[int(base) + bucket] = f"{feature.name} in ({low:.4g}, {high:.4g}]"
    return names
