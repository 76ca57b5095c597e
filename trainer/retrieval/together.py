"""Items that the same users acted on, from the latest actions."""

import numpy as np

from warmrank_core.arrays import Array, first_of_each, offsets_of, run_starts
from warmrank_core.clock import END_US
from warmrank_core.columns import to_numpy
from warmrank_core.examples.tapes import Tapes
from warmrank_core.keys import NO_KEY, mix
from warmrank_core.model.key_index import index_keys

_ACTIONS = 200_000
# Two actions are a pair if they are at most this far apart among their user's.
_REACH = 20
_PARTNERS = 100
# A pair that few users share is mostly chance.
_LEAST_USERS, _DAMPING = 2, 10.0


def together_arrays(tapes: Tapes, before_us: int = END_US) -> dict[str, Array]:
    """A pair's strength is `users of both / (users of the first + damping)`."""
    users, items = _latest_actions(tapes, before_us)
    keys, codes, users_of = np.unique(items, return_inverse=True, return_counts=True)
    pairs = [codes[:0]]
    for gap in range(1, _REACH + 1):
        same_user = users[gap:] == users[:-gap]
        earlier, later = codes[:-gap][same_user], codes[gap:][same_user]
        pairs += [earlier * len(keys) + later, later * len(keys) + earlier]
    pair, users_of_both = np.unique(np.concatenate(pairs), return_counts=True)
    shared = users_of_both >= _LEAST_USERS
    one, other = np.divmod(pair[shared], len(keys))
    strengths = users_of_both[shared] / (users_of[one] + _DAMPING)

    order = np.lexsort((-strengths, one))
    kept = order[np.arange(len(one)) - np.searchsorted(one, one) < _PARTNERS]
    owners = one[run_starts(one)]
    return {
        "together.keys": keys[owners],
        "together.directory": index_keys(keys[owners]).directory,
        "together.offsets": offsets_of(np.bincount(one[kept])[owners]),
        "together.partners": keys[other[kept]],
        "together.strengths": strengths[kept].astype(np.float32),
    }


def _latest_actions(tapes: Tapes, before_us: int) -> tuple[Array, Array]:
    """Each user's items, once each and in time order."""
    actions = tapes.read("actions", ["user", "item", "time_us"], tapes["actions"].end - _ACTIONS)
    users, items, times_us = (to_numpy(column) for column in actions.columns)
    kept = np.flatnonzero(
        (users != NO_KEY) & (times_us < before_us) & first_of_each(mix(users, items), times_us)
    )
    kept = kept[np.lexsort((times_us[kept], users[kept]))]
    return users[kept], items[kept]
