"""A model between runs: weights, optimiser slots and what it remembers of its lineage, all in NumPy."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from msgspec import Struct

from trainer.table import Table, empty_table, table_from_arrays
from warmrank_core.arrays import Array, among
from warmrank_core.features.bags import field_keys
from warmrank_core.features.spec import Spec, cross_name
from warmrank_core.model.artefact import Header, load_artefact
from warmrank_core.model.bundle import read_bundle, write_bundle
from warmrank_core.storage.seams import Files

Loss = Literal["logistic", "squared"]
# The dense weights that every kind of model has, whatever its layers.
BIASES = ("bias", "position")


class Memory(Struct):
    loss: Loss = "logistic"
    examples: int = 0
    first_us: int | None = None
    # Features that nearly gave the label away.
    kept_out: list[str] = []
    proposed_crosses: list[tuple[str, ...]] = []
    searches: bool = True
    searched_at_examples: int = 0
    users_forgotten: int = 0
    # For each feature with embeddings from a file, that file's checksum.
    loaded_embeddings: dict[str, str] = {}
    # The names of the strongest wide terms, by key.
    term_names: dict[int, str] = {}


@dataclass
class Model:
    header: Header = field(default_factory=lambda: Header(Spec(), (), False))
    memory: Memory = field(default_factory=Memory)
    embedding: Table = field(default_factory=lambda: empty_table((1,), ("accumulator",)))
    wide: Table = field(default_factory=lambda: empty_table((), ("accumulator", "linear")))
    # `bias`, `position`, `first.<side>`, `first.bias`, `layer<n>.weights`, `layer<n>.bias` and `output`.
    dense: dict[str, Array] = field(default_factory=dict)
    dense_accumulators: dict[str, Array] = field(default_factory=dict)

    @property
    def spec(self) -> Spec:
        return self.header.spec

    def are_crosses(self, wide_rows: Array) -> Array:
        owners = self.wide.columns["owner"][wide_rows]
        return among(owners, field_keys(list(map(cross_name, self.spec.crosses))))

    def is_finite(self) -> bool:
        arrays = (self.embedding.columns["values"], self.wide.columns["values"], *self.dense.values())
        return all(np.isfinite(array.sum(dtype=np.float64)) for array in arrays)

    def save(self, files: Files, folder: str) -> None:
        """The part to train on from. The embeddings themselves are in the part to serve."""
        arrays = self.embedding.to_arrays("embedding") | self.wide.to_arrays("wide")
        del arrays["embedding.keys"], arrays["embedding.values"]
        arrays |= {f"dense.{name}": array for name, array in self.dense.items()}
        arrays |= {f"accumulator.{name}": array for name, array in self.dense_accumulators.items()}
        write_bundle(files, f"{folder}/train.bin", self.memory, arrays)


def load_model(files: Files, folder: str) -> Model:
    header, served = load_artefact(files, folder)
    memory, arrays = read_bundle(files, f"{folder}/train.bin", Memory)

    def under(prefix: str) -> dict[str, Array]:
        return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

    embedding, wide = table_from_arrays(served | arrays, "embedding"), table_from_arrays(arrays, "wide")
    return Model(header, memory, embedding, wide, under("dense."), under("accumulator."))
