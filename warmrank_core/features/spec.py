"""Which features a model reads, and how. A version keeps its own."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Side = Literal["query", "item", "pair"]
SIDES: tuple[Side, ...] = ("query", "item", "pair")


class Feature(Struct, frozen=True, omit_defaults=True):
    name: str
    side: Side
    kind: Literal["category", "text", "number"]
    embedding_dim: int = 0
    hash_buckets: int = 0
    # A number in the i-th of the n ranges that `edges` marks off enters the network as (i-1)/(n-1).
    # With the `minmax` scale, `edges` is the two ends.
    scale: Literal["quantile", "minmax", "boundaries"] = "quantile"
    edges: tuple[float, ...] = ()
    # A number with few distinct values also gets a wide weight for each.
    discrete: bool = False
    # With very few, fine buckets would only repeat those weights.
    few_values: bool = False
    # The usual share of rows that have the feature.
    presence: float = 1.0

    @property
    def width(self) -> int:
        """Its inputs to the network. A number has two: its value, and whether it is missing."""
        return 2 if self.kind == "number" else self.embedding_dim


class Spec(Struct, frozen=True):
    features: tuple[Feature, ...] = ()
    crosses: tuple[tuple[str, ...], ...] = ()
    # The label rate toward which the rates of little-seen users and items are drawn.
    usual_rate: float = 0.1

    def on(self, side: Side) -> list[Feature]:
        """A side's features in the order of the network's inputs: the embedded ones, then the numbers."""
        return sorted((f for f in self.features if f.side == side), key=lambda f: f.kind == "number")

    def encodes_like(self, other: "Spec") -> bool:
        """Whether both make the same inputs of any examples, as successive versions mostly do."""
        ours, theirs = (
            replace(spec, features=tuple(replace(feature, presence=1.0) for feature in spec.features))
            for spec in (self, other)
        )
        return ours == theirs


def cross_name(cross: tuple[str, ...]) -> str:
    return " x ".join(cross)
