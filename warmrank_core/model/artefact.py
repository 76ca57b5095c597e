"""The part of a version that is served."""

from typing import NamedTuple

from msgspec import Struct

from warmrank_core.arrays import Array
from warmrank_core.features.spec import Spec
from warmrank_core.model.bundle import read_bundle, write_bundle
from warmrank_core.storage.seams import Files

# Positions from this one on share a weight. Position 0 stands for unknown.
LAST_POSITION = 63


class Header(Struct, frozen=True):
    spec: Spec
    # Empty for a wide model.
    hidden: tuple[int, ...]
    factorisation_machine: bool
    # The mean weight of the positions trained on. A score stands for an item at such a position.
    usual_position_weight: float = 0.0


class Artefact(NamedTuple):
    """The arrays are:

    - `embedding.keys`, `.directory`, `.values`, and the same for `wide`: the two tables
    - `bias`, `position`
    - `first.query`, `first.bias`: the query's share of the first layer
    - `graph.item`: ONNX, the item's share of it
    - `graph.float`, and `graph.int8` where that proved harmless: ONNX, the rest of the network. Only the
      int8 layers are run as they stand; `graphs.py` hands the other weights to kernels.
    """

    header: Header
    arrays: dict[str, Array]

    def save(self, files: Files, folder: str) -> None:
        write_bundle(files, f"{folder}/serve.bin", self.header, self.arrays)


def load_artefact(files: Files, folder: str) -> Artefact:
    return Artefact(*read_bundle(files, f"{folder}/serve.bin", Header))
