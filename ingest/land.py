"""From the log to segments. A lander keeps no join state, so any number of them can run."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

from ingest.segments import write_segment
from ingest.sources import translate, unknown_targets
from warmrank_core.errors import WarmrankError
from warmrank_core.events.table import Kind, to_table
from warmrank_core.examples.manifest import INBOX
from warmrank_core.settings import KafkaSettings
from warmrank_core.storage.parts import PartReader
from warmrank_core.storage.seams import LogReader, Messages, Poll

_SEGMENT_EVENTS = 50_000
_POLL_S = 1.0
_MAX_REASONS_LOGGED = 20
logger = logging.getLogger(__name__)


class Lander:
    def __init__(self, log: LogReader, parts: PartReader, kafka: KafkaSettings) -> None:
        for source in kafka.sources:
            if unknown := unknown_targets(source):
                raise WarmrankError(
                    f'kafka.sources, topic {source.topic}: "{unknown[0]}" is not part of an event; '
                    f'for a feature, rename to "features.{unknown[0]}"'
                )
        self._log, self._parts = log, parts
        self._sources = {source.topic: source for source in kafka.sources}
        self._reasons_logged: set[str] = set()

    def step(self) -> Poll:
        """Land what has arrived. After an error the reader is past unlanded messages: replace it."""
        poll = self._log.poll(_SEGMENT_EVENTS, _POLL_S)
        if poll.messages or poll.gaps:
            events = pa.concat_tables([to_table([], []), *map(self._parse, poll.messages)])
            self._log_refusals(events)
            # 1. The segment is made durable. 2. Offsets are committed. A crash between gives only duplicates.
            write_segment(self._parts, INBOX, events, poll.gaps)
            self._log.commit()
        return poll

    def _parse(self, messages: Messages) -> pa.Table:
        source = self._sources.get(messages.topic)
        if source is None:
            return to_table(messages.values, messages.arrived_us)
        return to_table([translate(value, source) for value in messages.values], messages.arrived_us)

    def _log_refusals(self, events: pa.Table) -> None:
        """Each reason once: a topic in the wrong encoding would otherwise flood the log."""
        reasons = events["action"].filter(pc.equal(events["kind"], Kind.REFUSED)).unique()
        for reason in reasons[:_MAX_REASONS_LOGGED].to_pylist():
            if reason not in self._reasons_logged and len(self._reasons_logged) < _MAX_REASONS_LOGGED:
                self._reasons_logged.add(reason)
                logger.warning("refusing events: %r (`warmrank unused` lists them)", reason)
