"""The log on Kafka: Warmrank writes to its own topic alone."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaTimeoutError
from kafka.partitioner import StickyPartitioner

from warmrank_core.settings import KafkaSettings
from warmrank_core.storage.kafka_client import FAILURES, TIMEOUT_MS, connect, unavailable
from warmrank_core.storage.kafka_reader import KafkaReader

_DELIVERY_TIMEOUT_S = 8


class KafkaLog:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._producer: Any = None

    def append(self, values: Sequence[bytes]) -> None:
        if not values:
            return
        topic = self._settings.topic
        try:
            producer = self._connected()
            producer.partitions_for(topic)
            receipts = [producer.send(topic, value) for value in values]
            deadline = time.monotonic() + _DELIVERY_TIMEOUT_S + 1
            for receipt in receipts:
                if not receipt.succeeded():
                    receipt.get(max(0, deadline - time.monotonic()))
        except FAILURES as error:
            raise unavailable(self._settings, f"write to topic {topic}", error) from error

    def reader(self) -> KafkaReader:
        return KafkaReader(self._settings, self._invite_topic)

    def close(self) -> None:
        with self._lock, suppress(KafkaTimeoutError):
            producer, self._producer = self._producer, None
            if producer is not None:
                producer.close(timeout=1)

    def _invite_topic(self) -> None:
        """Where brokers create topics on first use, having ours made before joining saves a rebalance."""
        with suppress(*FAILURES):
            self._connected().partitions_for(self._settings.topic)

    def _connected(self) -> Any:
        # Callers that queue behind a failing attempt must not each wait for all those before them.
        if not self._lock.acquire(timeout=TIMEOUT_MS / 1000):
            raise KafkaTimeoutError("still connecting")
        try:
            self._producer = self._producer or connect(
                KafkaProducer,
                self._settings,
                acks="all",
                # Duplicates are harmless, so retries need no producer id, nor the permission for one.
                enable_idempotence=False,
                compression_type="lz4",
                partitioner=StickyPartitioner(),
                batch_size=512 * 1024,
                linger_ms=5,
                max_block_ms=TIMEOUT_MS,
                request_timeout_ms=TIMEOUT_MS,
                delivery_timeout_ms=_DELIVERY_TIMEOUT_S * 1000,
            )
            return self._producer
        finally:
            self._lock.release()
