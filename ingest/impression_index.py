"""Finding the standing impressions that an action could belong to."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ingest.row_index import RowIndex
from ingest.tape_writer import TapeWriter
from warmrank_core.arrays import Array, among
from warmrank_core.clock import to_us
from warmrank_core.columns import to_numpy
from warmrank_core.examples.schemas import IMPRESSIONS
from warmrank_core.keys import NO_KEY, mix
from warmrank_core.settings import JoinSettings

LINK_COLUMNS = ("request", "user", "time_us")


class Window:
    """An action counts from `skew_us` before an impression to `length_us` after it.

    An action without a request is linked to impressions by its user and the period it falls in. A period
    is as long as the window, so a window touches at most two.
    """

    def __init__(self, join: JoinSettings) -> None:
        self.skew_us, self.length_us = to_us(join.skew_s), to_us(join.window_s)
        # Any earlier, an action without a request is in the history that the impression was ranked with.
        self.unlinked_skew_us = min(self.skew_us, to_us(join.settle_s))

    def period_links(self, users: Array, times_us: Array) -> Array:
        links: Array = mix(users, (times_us // (self.skew_us + self.length_us)).view(np.uint64))
        return links

    def links_of_impressions(self, impressions: pa.Table) -> Array:
        """Every link under which an action on these impressions could be filed."""
        requests, users, times_us = (to_numpy(impressions[column]) for column in LINK_COLUMNS)
        opens, closes = times_us - self.skew_us, times_us + self.length_us
        return np.concatenate((requests, self.period_links(users, opens), self.period_links(users, closes)))

    def links_of_actions(self, actions: pa.Table) -> Array:
        requests, users, times_us = (to_numpy(actions[column]) for column in LINK_COLUMNS)
        return np.where(requests == NO_KEY, self.period_links(users, times_us), requests)


class ImpressionIndex:
    def __init__(self, tapes: TapeWriter, window: Window) -> None:
        self._tapes, self._window = tapes, window
        self.voided = to_numpy(tapes.read("voided")["impression"])
        self._staged = IMPRESSIONS.empty_table()
        self._by_request = RowIndex()
        # Built on first need, since many shops never send an action without a request.
        self._by_user: RowIndex | None = None
        for start, impressions in tapes.scan("impressions", LINK_COLUMNS):
            self._add(start, impressions)

    def stage(self, impressions: pa.Table) -> None:
        """Make new impressions findable ahead of their place on the tape, which they take once enriched."""
        self._staged = impressions
        self._add(self._tapes["impressions"].end, impressions)

    def take(self, rows: Array, columns: Sequence[str]) -> pa.Table:
        """`rows` is sorted."""
        end = self._tapes["impressions"].end
        taped = self._tapes.take("impressions", rows[rows < end], columns)
        return pa.concat_tables([taped, self._staged.select(columns).take(rows[rows >= end] - end)])

    def void(self, requests: Array) -> Array:
        """Withdraw all impressions of these requests. Returns their rows."""
        rows = self.of_requests(requests)
        rows = rows[among(to_numpy(self._tapes.take("impressions", rows, ["request"])["request"]), requests)]
        self._tapes.append("voided", pa.table({"impression": rows}))
        self.voided = np.concatenate((self.voided, rows))
        return rows

    def of_requests(self, requests: Array) -> Array:
        return self._standing(self._by_request.find(requests, self._tapes["impressions"].start))

    def of_users(self, users: Array, action_times_us: Array) -> Array:
        if not len(users):
            return np.zeros(0, np.int64)
        if self._by_user is None:
            self._by_user = RowIndex()
            for start, impressions in self._tapes.scan("impressions", LINK_COLUMNS):
                self._add_by_user(start, impressions)
            self._add_by_user(self._tapes["impressions"].end, self._staged)
        ends = (action_times_us - self._window.length_us, action_times_us + self._window.skew_us)
        links = np.concatenate([self._window.period_links(users, end_us) for end_us in ends])
        return self._standing(self._by_user.find(links, self._tapes["impressions"].start))

    def forget_expired(self) -> None:
        start = self._tapes["impressions"].start
        self.voided = self.voided[self.voided >= start]
        for index in filter(None, (self._by_request, self._by_user)):
            index.forget_before(start)

    def _standing(self, rows: Array) -> Array:
        return rows[~among(rows, self.voided)]

    def _add(self, start: int, impressions: pa.Table) -> None:
        self._by_request.add(to_numpy(impressions["request"]), start + np.arange(len(impressions)))
        self._add_by_user(start, impressions)

    def _add_by_user(self, start: int, impressions: pa.Table) -> None:
        if self._by_user is not None:
            users = to_numpy(impressions["user"])
            known = np.flatnonzero(users != NO_KEY)
            links = self._window.period_links(users[known], to_numpy(impressions["time_us"])[known])
            self._by_user.add(links, start + known)
