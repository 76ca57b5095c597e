"""A team of several workers, which speak through the collectives of `tf.distribute`."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import tensorflow as tf

from trainer.process import JOIN_WITHIN_S, LOST_TOUCH, Place
from trainer.team import Gradients, RowGradients, Team, Tensor
from warmrank_core.arrays import Array
from warmrank_core.errors import WarmrankError


class Cluster(Team):
    """Each worker has its own variables, which stay equal because all apply the same sums.

    Mirrored variables would be sent whole from the leader for every chunk. The strategy is given no GPU, so
    messages pass through the host's memory wherever the rest of the step runs.
    """

    def __init__(self, addresses: Sequence[str], rank: int) -> None:
        """Blocks until all have joined. It must be this process's first use of TensorFlow's runtime."""
        self.size, self.rank = len(addresses), rank
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec({"worker": list(addresses)}), task_type="worker", task_id=rank
        )
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        self._gather = tf.function(
            lambda words: self._strategy.run(_gathered, (words,)), autograph=False
        ).get_concrete_function(tf.TensorSpec([None], tf.int64))

    def gather(self, array: Array) -> list[Array]:
        # Collectives know few types, so an array travels as its length and its bytes.
        def size(length: int) -> int:
            return 1 + -(-length * array.itemsize // 8)

        words = np.zeros(size(len(array)), np.int64)
        words[0], words[1:].view(array.dtype)[: len(array)] = len(array), array
        words, arrays = self._gather(tf.constant(words)).numpy(), []
        while len(words):
            arrays.append(words[1:].view(array.dtype)[: words[0]])
            words = words[size(int(words[0])) :]
        return arrays

    def add_up(self, gradients: Gradients) -> Gradients:
        def exchange() -> Gradients:
            dense = {name: tf.identity(gradient) for name, gradient in gradients.dense.items()}
            return Gradients(
                tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, dense),
                _added_by_row(gradients.sparse, self.size),
            )

        added: Gradients = self._strategy.run(exchange)
        return added

    def part(self) -> None:
        # Whoever gets through knows that all are done, and may end before the others have heard so.
        with suppress(tf.errors.OpError):
            self.meet()


@contextmanager
def joining(place: Place) -> Iterator[Team]:
    """The team of a run. It can be joined once in a process."""
    addresses = place.addresses
    os.environ["no_grpc_proxy"] = ",".join(address.rpartition(":")[0].strip("[]") for address in addresses)  # noqa: SIM112
    try:
        # TensorFlow would wait for ever, and holds the interpreter's lock while it does.
        signal.alarm(JOIN_WITHIN_S)
        cluster = Cluster(addresses, place.rank)
        signal.alarm(0)
        with tf.device(f"/job:worker/task:{place.rank}"):
            yield cluster
    except tf.errors.OpError as error:
        if "Could not start gRPC server" in error.message:
            raise WarmrankError(f"cannot listen at {addresses[place.rank]}; see trainer.port") from None
        if not re.search("Collective ops is aborted|GRPC", error.message):
            raise
        others = {int(rank) for rank in re.findall(r"/task:(\d+)", error.message)} - {place.rank}
        whom = ", ".join(addresses[rank] for rank in sorted(others)) or "the other workers"
        raise WarmrankError(f"{LOST_TOUCH} {whom}") from None


def _gathered(tensor: Tensor) -> Tensor:
    """TensorFlow crashes if every worker's tensor is empty."""
    return tf.distribute.get_replica_context().all_gather(tf.identity(tensor), axis=0)


def _added_by_row(own: dict[str, RowGradients], workers: int) -> dict[str, RowGradients]:
    """Only the rows in use travel. A message costs more than its bytes, so all tables go in one."""
    words = [
        (tf.shape(rows), rows, tf.bitcast(tf.reshape(gradients, [-1]), tf.int32))
        for rows, gradients in own.values()
    ]
    gathered, start = _gathered(tf.concat(tf.nest.flatten(words), 0)), 0
    received: dict[str, list[RowGradients]] = {table: [] for table in own}
    for table in [*own] * workers:
        count, width = gathered[start], tf.shape(own[table].gradients)[1]
        middle, end = start + 1 + count, start + 1 + count * (1 + width)
        gradients = tf.reshape(tf.bitcast(gathered[middle:end], tf.float32), (count, width))
        received[table].append(RowGradients(gathered[start + 1 : middle], gradients))
        start = end
    return {table: _summed(parts) for table, parts in received.items()}


def _summed(parts: list[RowGradients]) -> RowGradients:
    rows, gradients = (tf.concat(column, 0) for column in zip(*parts, strict=True))
    distinct, places = tf.unique(rows)
    return RowGradients(distinct, tf.math.unsorted_segment_sum(gradients, places, tf.size(distinct)))
