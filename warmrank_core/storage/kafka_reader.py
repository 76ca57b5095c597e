"""One member of Warmrank's consumer group. It reads the own topic and the team's sources."""

import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

from kafka import ConsumerRebalanceListener, KafkaConsumer
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.errors import (
    CommitFailedError,
    KafkaTimeoutError,
    LogTruncationError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
    RebalanceInProgressError,
)
from kafka.structs import OffsetAndMetadata, TopicPartition

from warmrank_core.clock import now_us
from warmrank_core.settings import KafkaSettings
from warmrank_core.storage.kafka_client import FAILURES, TIMEOUT_MS, connect, unavailable
from warmrank_core.storage.seams import Messages, Poll

Offsets = dict[TopicPartition, int]

# The least that brokers allow by default: a killed member's partitions move on this soon.
_SESSION_TIMEOUT_S = 6
# kafka-python throws away a join that ends between two polls and starts again, so a join is sat out.
_JOIN_PATIENCE_S = _SESSION_TIMEOUT_S + 1
_JOIN_POLL_S = 1
# Record objects that die young cost the garbage collector least.
_RECORDS_PER_CALL = 2000
_MAX_MARKS = 1000


class _Mark(NamedTuple):
    """Where the partitions ended at one time."""

    time_us: int
    ends: Offsets

    def is_passed(self, read: Offsets) -> bool:
        return all(read[tp] >= end for tp, end in self.ends.items())


class _Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    joined = False

    def on_partitions_revoked(self, revoked: object) -> None:
        self.joined = False

    def on_partitions_assigned(self, assigned: object) -> None:
        self.joined = True


class KafkaReader:
    def __init__(self, settings: KafkaSettings, before_joining: Callable[[], None]) -> None:
        self._settings = settings
        self._before_joining = before_joining
        self._consumer: Any = None
        self._membership = _Membership()
        self._from_latest: set[str] = set()
        # Everything before these offsets has been returned, or reported as a gap.
        self._returned: Offsets = {}
        self._committed: Offsets = {}
        # Whether the caller has been given anything that it has not yet said is safe.
        self._in_hand = False
        self._marks: deque[_Mark] = deque()
        # A failure waits for the next poll, so that what came before it can be committed.
        self._held_back: Exception | None = None

    def poll(self, max_messages: int, timeout_s: float) -> Poll:
        poll = Poll()
        try:
            if self._held_back is not None:
                raise self._held_back
            if self._consumer is None:
                self._connect()
            self._gather(poll, max_messages, timeout_s)
            if self._membership.joined:
                self._measure(poll)
                if not (self._in_hand or poll.messages or poll.gaps):
                    # The other members wait for offsets that moved with no message, or failed to commit.
                    self._commit_returned()
            else:
                # A slow rebalance and a dead cluster look alike, until a broker is asked.
                self._consumer.bootstrap(TIMEOUT_MS, refresh=True)
        except FAILURES as error:
            # After a record that it cannot read, the client's own position is not to be trusted.
            broken = self._membership.joined and not isinstance(error, KafkaTimeoutError)
            if not poll.messages and not poll.gaps:
                if broken:
                    self.close()
                raise unavailable(self._settings, "read", error) from error
            if broken:
                self._held_back = error
        self._in_hand |= bool(poll.messages or poll.gaps)
        return poll

    def commit(self) -> None:
        self._in_hand = False
        try:
            self._commit_returned()
        except FAILURES as error:
            raise unavailable(self._settings, "commit offsets", error) from error

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        self._membership = _Membership()
        self._returned, self._committed = {}, {}
        self._marks.clear()
        self._in_hand, self._held_back = False, None
        if consumer is not None:
            with suppress(*FAILURES):
                consumer.close(autocommit=False, timeout_ms=1000)

    def _connect(self) -> None:
        sources = self._settings.sources
        self._consumer = connect(
            KafkaConsumer,
            self._settings,
            group_id=self._settings.group_id,
            enable_auto_commit=False,
            # Raise instead, so that `_fetch` can tell a first start from a gap.
            auto_offset_reset="none",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            session_timeout_ms=_SESSION_TIMEOUT_S * 1000,
            heartbeat_interval_ms=1000,
            # How soon a new topic or partition is seen.
            metadata_max_age_ms=5000,
            fetch_min_bytes=256 * 1024,
            fetch_max_wait_ms=100,
            max_partition_fetch_bytes=4 * 1024 * 1024,
        )
        try:
            # A topic that appears later has no history to pass over.
            latest = {source.topic for source in sources if source.start == "latest"}
            self._from_latest = latest and latest & self._consumer.topics()
            self._before_joining()
            topics = {self._settings.topic, *(source.topic for source in sources)}
            self._consumer.subscribe(sorted(topics), listener=self._membership)
        except BaseException:
            self.close()
            raise

    def _gather(self, poll: Poll, max_messages: int, timeout_s: float) -> None:
        started = time.monotonic()
        wanted = max_messages
        while True:
            left_s = max(0, started + timeout_s - time.monotonic())
            wanted -= self._fetch(poll, wanted, left_s if self._membership.joined else _JOIN_POLL_S)
            patience_s = timeout_s if self._membership.joined else max(timeout_s, _JOIN_PATIENCE_S)
            if wanted <= 0 or time.monotonic() >= started + patience_s:
                return

    def _fetch(self, poll: Poll, wanted: int, timeout_s: float) -> int:
        try:
            fetched = self._consumer.poll(timeout_s * 1000, min(wanted, _RECORDS_PER_CALL))
        except NoOffsetForPartitionError as error:
            self._start(error.args[0])
        except LogTruncationError as error:
            for tp, divergent in error.divergent_offsets.items():
                poll.gaps.append(f"Kafka lost the end of {_name(tp)} when its leader changed")
                self._seek({tp: divergent.offset} if divergent else self._beginnings([tp]))
        except OffsetOutOfRangeError as error:
            beginnings = self._beginnings(error.args[0])
            poll.gaps += [_gap(tp, offset, beginnings[tp]) for tp, offset in error.args[0].items()]
            self._seek(beginnings)
        else:
            for tp, records in fetched.items():
                _add(poll, tp.topic, records)
                self._returned[tp] = records[-1].offset + 1
            return sum(map(len, fetched.values()))
        return 0

    def _start(self, partitions: Collection[TopicPartition]) -> None:
        """Place partitions for which the group has no offset."""
        starts = self._beginnings(partitions)
        for topic in self._from_latest & {tp.topic for tp in partitions}:
            whole = [TopicPartition(topic, number) for number in self._consumer.partitions_for_topic(topic)]
            offsets = {tp: self._consumer.committed(tp, timeout_ms=TIMEOUT_MS) for tp in whole}
            # "Latest" is settled once, for the whole topic: a restart or a new partition must skip nothing.
            if all(offset is None for offset in offsets.values()):
                offsets = self._consumer.end_offsets(whole, TIMEOUT_MS)
                self._commit(offsets)
            starts |= {tp: offset for tp, offset in offsets.items() if tp in starts and offset is not None}
        self._seek(starts)

    def _measure(self, poll: Poll) -> None:
        """The log has been read as far as the newest mark that every partition has passed.

        Other members' partitions count too, by their commits: one that is cut off cannot say that it lags.
        """
        assigned = self._consumer.assignment()
        self._returned = {tp: offset for tp, offset in self._returned.items() if tp in assigned}
        mark = _Mark(now_us(), self._consumer.end_offsets(list(assigned | self._partitions()), TIMEOUT_MS))
        read = {
            tp: self._read_here(tp, end) if tp in assigned else self._read_elsewhere(tp, end)
            for tp, end in mark.ends.items()
        }
        poll.lag = sum(max(0, mark.ends[tp] - self._returned.get(tp, 0)) for tp in assigned)
        if self._marks and self._marks[0].ends.keys() != mark.ends.keys():
            self._marks.clear()
        if len(self._marks) == _MAX_MARKS:
            self._marks.pop()
        self._marks.append(mark)
        while len(self._marks) > 1 and self._marks[1].is_passed(read):
            self._marks.popleft()
        if self._marks[0].is_passed(read):
            poll.read_until_us = self._marks[0].time_us

    def _partitions(self) -> set[TopicPartition]:
        # The consumer's own method would wait, with no time limit, for news of each absent topic.
        known = self._consumer._cluster.partitions_for_topic
        topics = self._consumer.subscription()
        return {TopicPartition(topic, number) for topic in topics for number in known(topic) or ()}

    def _read_here(self, tp: TopicPartition, end: int) -> int:
        # Transaction markers and aborted messages take up offsets, but never come back as records.
        if self._returned.get(tp) != end:
            with suppress(NoOffsetForPartitionError):
                if (position := self._consumer.position(tp, TIMEOUT_MS)) is not None:
                    self._returned[tp] = position
        return self._returned.get(tp, -1)

    def _read_elsewhere(self, tp: TopicPartition, end: int) -> int:
        if self._committed.get(tp, 0) != end:
            self._committed[tp] = self._consumer.committed(tp, timeout_ms=TIMEOUT_MS) or 0
        return self._committed.get(tp, 0)

    def _beginnings(self, partitions: Collection[TopicPartition]) -> Offsets:
        beginnings: Offsets = self._consumer.beginning_offsets(list(partitions), TIMEOUT_MS)
        return beginnings

    def _seek(self, offsets: Offsets) -> None:
        for tp, offset in offsets.items():
            self._consumer.seek(tp, offset)
        self._returned |= offsets
        self._marks.clear()

    def _commit_returned(self) -> None:
        new = {tp: offset for tp, offset in self._returned.items() if self._committed.get(tp) != offset}
        # The partition's next reader then repeats some messages, and duplicates are harmless.
        with suppress(CommitFailedError, RebalanceInProgressError):
            self._commit({tp: offset for tp, offset in new.items() if tp in self._consumer.assignment()})

    def _commit(self, offsets: Offsets) -> None:
        if offsets:
            marked = {tp: OffsetAndMetadata(offset, "", -1) for tp, offset in offsets.items()}
            self._consumer.commit(marked, TIMEOUT_MS)
            self._committed |= offsets


def _add(poll: Poll, topic: str, records: list[Any]) -> None:
    if not (records := [record for record in records if record.value is not None]):
        return
    messages = next((messages for messages in poll.messages if messages.topic == topic), None)
    if messages is None:
        messages = Messages(topic, [], [])
        poll.messages.append(messages)
    messages.values += [record.value for record in records]
    # The producer sets the timestamp: it may be missing, or come from a clock that runs ahead.
    now_ms = now_us() // 1000
    messages.arrived_us += [(ms if 0 < (ms := r.timestamp or 0) < now_ms else now_ms) * 1000 for r in records]


def _gap(tp: TopicPartition, offset: int, beginning: int) -> str:
    if offset < beginning:
        return (
            f"Kafka deleted {beginning - offset:,} messages of {_name(tp)} (offsets {offset} to "
            f"{beginning - 1}) before they were read"
        )
    return (
        f"{_name(tp)} no longer reaches offset {offset}: it was recreated or cut, and is read from its start"
    )


def _name(tp: TopicPartition) -> str:
    return f"topic {tp.topic} partition {tp.partition}"
