"""Users' lists in time order (what they acted on, what they were shown), worked on many users at a time."""

from collections.abc import Callable

import numpy as np

from warmrank_core.arrays import Array, kernel, offsets_of

# A trail keeps this many times its length at the most, however much a bot does in a minute.
_BURST = 4


class Trails:
    """The stored lists of some users with new entries merged in. User -1 is nobody, whose list is empty."""

    def __init__(
        self, stored: list[bytes], new: Array, new_users: Array, times_of: Callable[[Array], Array]
    ) -> None:
        """`new` is in time order."""
        size = new.dtype.itemsize
        entries = np.frombuffer(b"".join([*stored, new.tobytes()]), new.dtype)
        old_offsets = offsets_of(np.fromiter(map(len, stored), np.int64, len(stored)) // size)
        times_us = np.array(times_of(entries))
        order, self._offsets = _merge(old_offsets, new_users, times_us)
        self.entries, self.times_us = entries.take(order), times_us[order]

    def visible(self, users: Array, cutoffs_us: Array, length: int) -> tuple[Array, Array]:
        """Where the last `length` entries up to each cutoff start and end."""
        return _visible(self.times_us, self._offsets, users, cutoffs_us, length)

    def stored(self, horizon_us: int, length: int) -> list[bytes]:
        """Each user's list, cut to what any cutoff from the horizon on can see."""
        users = np.arange(len(self._offsets) - 1)
        starts, _ = self.visible(users, np.full(len(users), horizon_us), length)
        starts = np.maximum(starts, self._offsets[1:] - _BURST * length)
        data, size = self.entries.tobytes(), self.entries.itemsize
        edges = zip((starts * size).tolist(), (self._offsets[1:] * size).tolist(), strict=True)
        return [data[start:end] for start, end in edges]


@kernel
def _merge(old_offsets: Array, new_users: Array, times_us: Array) -> tuple[Array, Array]:
    offsets = np.zeros(len(old_offsets), np.int64)
    for user in new_users:
        offsets[user + 1] += 1
    offsets = np.cumsum(offsets) + old_offsets
    order, filled = np.empty(len(times_us), np.int64), offsets[:-1].copy()
    for user in range(len(filled)):
        for entry in range(old_offsets[user], old_offsets[user + 1]):
            order[filled[user]] = entry
            filled[user] += 1
    for number, user in enumerate(new_users):
        entry, place = old_offsets[-1] + number, filled[user]
        while place > offsets[user] and times_us[order[place - 1]] > times_us[entry]:
            order[place], place = order[place - 1], place - 1
        order[place] = entry
        filled[user] += 1
    return order, offsets


@kernel
def _visible(
    times_us: Array, offsets: Array, users: Array, cutoffs_us: Array, length: int
) -> tuple[Array, Array]:
    starts, ends = np.zeros(len(users), np.int64), np.zeros(len(users), np.int64)
    for number, user in enumerate(users):
        if user >= 0:
            own = times_us[offsets[user] : offsets[user + 1]]
            ends[number] = offsets[user] + np.searchsorted(own, cutoffs_us[number], "right")
            starts[number] = max(offsets[user], ends[number] - length)
    return starts, ends
