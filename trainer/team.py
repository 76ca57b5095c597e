"""The workers that learn one run together, and what they tell each other."""

from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from warmrank_core.arrays import Array

Tensor = Any
Message = TypeVar("Message")


class RowGradients(NamedTuple):
    """Distinct rows of a table, and a line of gradients for each."""

    rows: Tensor
    gradients: Tensor


class Gradients(NamedTuple):
    dense: dict[str, Tensor]
    sparse: dict[str, RowGradients]


class Team:
    """A worker's view of its team, in which all must make the same calls in the same order.

    This is the team of one. `Cluster` is that of several.
    """

    size = 1
    rank = 0

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, array: Array) -> list[Array]:
        """Every worker's array, by rank. They have one axis and the same numeric type, and any length."""
        return [np.asarray(array)]

    def add_up(self, gradients: Gradients) -> Gradients:
        """The sum of every worker's gradients. Call it inside a `tf.function`."""
        return gradients

    def part(self) -> None:
        """The last call. After it, each worker may end without harm to the others."""

    def meet(self) -> None:
        """Wait until every worker has come this far."""
        self.total(0)

    def total(self, count: int) -> int:
        return int(self.joined(np.array([count], np.int64)).sum())

    def joined(self, array: Array) -> Array:
        """Every worker's array, end to end."""
        arrays = self.gather(array)
        return arrays[0] if self.size == 1 else np.concatenate(arrays)

    def leaders_array(self, array: Array) -> Array:
        return self.gather(array if self.leads else array[:0])[0]

    def leaders(self, message: Message | None, kind: type[Message]) -> Message:
        """The leader's message, whatever the others give."""
        encoded = np.frombuffer(msgspec.msgpack.encode(message), np.uint8)
        return msgspec.msgpack.decode(self.leaders_array(encoded).data, type=kind)


ALONE = Team()
