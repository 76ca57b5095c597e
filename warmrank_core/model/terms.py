"""Naming one example's wide terms, as in AND(history=chess, item_id=go). Keys alone cannot be read back."""

from functools import reduce
from itertools import islice, product

import numpy as np

from warmrank_core.arrays import Array
from warmrank_core.features.bags import Document, as_text, scalars
from warmrank_core.features.crosses import MAX_KEYS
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


class TermNamer:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._salts = dict(zip((f.name for f in spec.features), salts(spec.features).tolist(), strict=True))
        self._fixed = {feature.name: self._keyed(feature, _fixed_names(feature)) for feature in spec.features}

    def name(self, inputs: Inputs, row: int, document: Document) -> dict[int, str]:
        """`document` is the example's fields, nested so that their paths are the features' names."""
        texts: dict[str, list[str]] = {}
        for name, value, _ in scalars(document, ""):
            texts.setdefault(name, []).append(as_text(value))

        terms: dict[int, str] = {}
        crossable: dict[str, list[tuple[int, str]]] = {}
        for side, encoded, picked in zip(SIDES, inputs[:3], inputs.picks[:, row], strict=True):
            for column, feature in enumerate(self._spec.on(side)):
                values = {
                    _value_key(feature, text): f"{feature.name}={text}"
                    for text in texts.get(feature.name, ())
                }
                names = self._keyed(feature, values) | self._fixed[feature.name]
                # A number's one key without a name is that of its exact value.
                exact = encoded.raw[column - encoded.features, picked] if feature.kind == "number" else np.nan
                other = f"{feature.name}={exact:g}"
                cell = picked * encoded.features + column
                keys = encoded.keys[encoded.offsets[cell] : encoded.offsets[cell + 1]].tolist()
                named = [(key, names.get(key, other)) for key in keys]
                terms.update(named)
                crossable[feature.name] = named[:1] if feature.kind == "number" else named

        for cross in self._spec.crosses:
            backwards = islice(product(*(crossable[name] for name in reversed(cross))), MAX_KEYS)
            combinations = [combination[::-1] for combination in backwards]
            parts: Array = np.array(
                [[key for key, _ in combination] for combination in combinations], np.uint64
            )
            keys = reduce(mix, parts.T, np.zeros(len(parts), np.uint64)).tolist()
            for key, combination in zip(keys, combinations, strict=True):
                terms[key] = f"AND({', '.join(name for _, name in combination)})"
        return terms

    def _keyed(self, feature: Feature, names: dict[int, str]) -> dict[int, str]:
        keys = mix(np.array([self._salts[feature.name]], np.uint64), np.array(list(names), np.uint64))
        return dict(zip(keys.tolist(), names.values(), strict=True))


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
