"""Recognising the events of forgotten users, of whom only keys are kept."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.tape_writer import TapeWriter
from warmrank_core.arrays import Array, among, distinct, offsets_of, owners_of
from warmrank_core.columns import to_keys, to_numpy
from warmrank_core.events.table import EVENTS, Kind, to_table
from warmrank_core.examples.tapes import Tapes
from warmrank_core.keys import NO_KEY, keys_of

_REFUSAL = ValueError("its user has been forgotten", b"")
_QUOTED, _BARE = re.compile(r'(?<=")[^"]+(?=")'), re.compile(r"[\w.@+-]+")


class Forgotten:
    """The users, and their requests: an impression or an action often names only its request."""

    def __init__(self, tapes: Tapes) -> None:
        self._users = np.array(tapes.manifest.forgotten_users, np.uint64)
        self._requests = to_numpy(tapes.read("forgotten")["request"])

    def __bool__(self) -> bool:
        return bool(len(self._users))

    def requests_in(self, events: pa.Table) -> Array:
        return to_keys(events["request_id"].filter(among(to_keys(events["user_id"]), self._users)))

    def learn_requests(self, tapes: TapeWriter, requests: Array) -> None:
        new = distinct(requests[(requests != NO_KEY) & ~among(requests, self._requests)])
        tapes.append("forgotten", pa.table({"request": new}))
        self._requests = np.concatenate((self._requests, new))

    def are_theirs(self, events: pa.Table) -> Array:
        theirs = among(to_keys(events["user_id"]), self._users)
        theirs |= among(to_keys(events["request_id"]), self._requests)
        # A refused event has no ids, only text in which one may stand.
        refused = np.flatnonzero(to_numpy(events["kind"]) == Kind.REFUSED)
        words = [
            _QUOTED.findall(text) + _BARE.findall(text) for text in events["fields"].take(refused).to_pylist()
        ]
        keys = keys_of([word for its_words in words for word in its_words])
        owners = owners_of(offsets_of(np.array([len(its_words) for its_words in words], np.int64)))
        theirs[refused[owners[among(keys, self._users) | among(keys, self._requests)]]] = True
        return theirs

    def refuse_theirs(self, tapes: TapeWriter, events: pa.Table) -> pa.Table:
        """The events, with a blank refusal in the place of each of theirs."""
        if not self:
            return events
        self.learn_requests(tapes, self.requests_in(events))
        theirs = self.are_theirs(events)
        if not theirs.any():
            return events
        blank = to_table([_REFUSAL], [0])
        columns = [
            events[name] if name.endswith("_us") else pc.if_else(theirs, blank[name][0], events[name])
            for name in EVENTS.names
        ]
        return pa.table(columns, schema=EVENTS)
