"""The truth that a model has to find: how likely a user is to install an app that they look at."""

import numpy as np
from numpy.typing import NDArray

from warmrank.demo.world import CATEGORIES, DEVICES, SEGMENTS, Apps, Users
from warmrank_core.clock import END_US

Numbers = NDArray[np.int64]
Floats = NDArray[np.float64]

HISTORY_LENGTH = 30
NO_APP = -1
EXCEPTION_LOGIT = 3.0


class Tastes:
    """General rules over fields, which a deep model generalises, and exceptions that a cross memorises."""

    def __init__(
        self, rng: np.random.Generator, apps: Apps, users: Users, exceptions: int, drift_period_us: int
    ) -> None:
        self.base_logit = 0.0
        self._rng, self._apps, self._users, self._drift_period_us = rng, apps, users, drift_period_us
        self._category_logit = 0.5 * _standard(rng.normal(size=len(CATEGORIES)))
        self._age_slope = rng.normal(0, 0.015, len(CATEGORIES))
        self._device_logit = rng.normal(0, 0.2, (len(DEVICES), len(CATEGORIES)))
        self.shift()

        # Among much-offered apps, owning one makes another wanted (a companion) or, for one pair in four,
        # pointless (a rival). No field hints at it.
        pairs = rng.permutation(2 * exceptions).reshape(2, exceptions)
        self._trigger = np.full(len(apps.ids), NO_APP)
        self._trigger[pairs[1]] = pairs[0]
        self._exception_logit = np.zeros(len(apps.ids))
        self._exception_logit[pairs[1]] = np.where(np.arange(exceptions) % 4 == 3, -1, 1) * EXCEPTION_LOGIT
        self.exceptions = {
            (apps.ids[owned], apps.ids[shown]): float(self._exception_logit[shown])
            for owned, shown in pairs.T
        }

        self._history = np.full((len(users.ids), HISTORY_LENGTH), NO_APP)
        self._installed_us = np.full(self._history.shape, END_US)
        self._installs = np.zeros(len(users.ids), np.int64)

    def shift(self) -> None:
        """Every segment's liking for every category is drawn afresh."""
        self._likings = 0.6 * _standard(self._rng.normal(size=(2, len(SEGMENTS), len(CATEGORIES))))

    def record_install(self, user: int, app: int, time_us: int) -> None:
        slot = self._installs[user] % HISTORY_LENGTH
        self._history[user, slot], self._installed_us[user, slot] = app, time_us
        self._installs[user] += 1

    def chances(self, users: Numbers, apps: Numbers, times_us: Numbers) -> Floats:
        """`users` and `times_us` have one entry per visit; `apps` and the answer have one row per visit."""
        logits = self._by_fields(users, apps, times_us) + self._by_history(users, apps, times_us)
        chances: Floats = 1 / (1 + np.exp(-self.base_logit - logits))
        return chances

    def _by_fields(self, users: Numbers, apps: Numbers, times_us: Numbers) -> Floats:
        user, category = users[:, None], self._apps.category[apps]
        age = self._users.age[user]
        # Likings turn between two independent draws, so they drift without growing or fading.
        angle = 2 * np.pi * (times_us[:, None] % self._drift_period_us) / self._drift_period_us
        first, second = self._likings[:, self._users.segment[user], category]
        logits: Floats = (
            0.7 * self._apps.quality[apps]
            + self._category_logit[category]
            + np.cos(angle) * first
            + np.sin(angle) * second
            + self._age_slope[category] * (age - 43)
            + self._device_logit[self._users.device[user], category]
            - np.log1p(self._apps.price[apps]) * (80 - age) / 80
            + 0.25 * self._users.keenness[user]
        )
        return logits

    def _by_history(self, users: Numbers, apps: Numbers, times_us: Numbers) -> Floats:
        history = self._history[users][:, None, :]
        installed = (self._installed_us[users] < times_us[:, None])[:, None, :]

        def owned(alike: NDArray[np.bool_]) -> Numbers:
            counts: Numbers = (alike & installed).sum(axis=2)
            return counts

        in_category = owned(self._apps.category[history] == self._apps.category[apps][..., None])
        total = installed.sum(axis=2)
        logits: Floats = (
            2.0 * (in_category - total / len(CATEGORIES)) / (total + 2)
            - 3.0 * (owned(history == apps[..., None]) > 0)
            + self._exception_logit[apps] * (owned(history == self._trigger[apps][..., None]) > 0)
        )
        return logits


def _standard(draws: Floats) -> Floats:
    """The same spread under every seed, so that no shop is dull by luck."""
    standard: Floats = (draws - draws.mean(axis=-1, keepdims=True)) / draws.std(axis=-1, keepdims=True)
    return standard
