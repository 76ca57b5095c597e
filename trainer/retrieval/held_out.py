"""The latest queries that a version has not learned from, with the signals as they stood before them."""

from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from trainer.retrieval.vectors import logit_matrix
from trainer.retrieval.weights import Choice
from warmrank_core.arrays import Array, among
from warmrank_core.columns import to_numpy
from warmrank_core.examples.reader import Examples, outline
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.features.counters import faded, fading_rates
from warmrank_core.features.user_profile import HISTORY_ENTRY, UserProfile, seen_times_us
from warmrank_core.model.asker import Asker, read_profile
from warmrank_core.model.indexes import Together
from warmrank_core.model.popularity import popular_then_new, shown_and_acted, signals
from warmrank_core.model.scorer import Scorer
from warmrank_core.settings import ProfileSettings, Settings
from warmrank_core.storage.seams import Store

_LATEST_IMPRESSIONS, _QUERIES = 5000, 400
# A query's shortlist.
_POPULAR, _PARTNERS = 400, 100


def latest_unlearned(tapes: Tapes, learned_until_us: int) -> Examples | None:
    """In time order, from an impression with an action."""
    end = tapes["labels"].end
    labels = outline(tapes, [(end - _LATEST_IMPRESSIONS, end)])
    labels = labels.filter(to_numpy(labels["time_us"]) > learned_until_us).sort_by("time_us")
    acted_on = np.flatnonzero(to_numpy(labels["positives"]))[-_QUERIES:]
    return Examples(tapes, to_numpy(labels["position"])[acted_on[0] :]) if len(acted_on) else None


def take_back_counts(examples: Examples, catalogue: Catalogue, settings: ProfileSettings) -> None:
    """Counts that held these actions would seem to foretell them."""
    rows = catalogue.find(to_numpy(examples.each("item")))
    counted = np.tile(np.column_stack((np.ones(len(rows)), examples.labels)), 2)
    times_us = to_numpy(examples.each("time_us"))
    left = faded(counted, times_us, catalogue.counted_us[rows], fading_rates(settings))
    np.subtract.at(catalogue.counts, rows[rows >= 0], left[rows >= 0])
    np.maximum(catalogue.counts, 0, out=catalogue.counts)


def choices(
    examples: Examples,
    catalogue: Catalogue,
    together: Together,
    scorer: Scorer,
    store: Store,
    settings: Settings,
) -> list[Choice]:
    """One for each impression that has an action on an item of its shortlist."""
    askers, trails, acted_on = zip(*_queries(examples, catalogue, store, settings.profiles), strict=True)
    available = np.flatnonzero(catalogue.available[: len(catalogue)])
    popular = popular_then_new(available, shown_and_acted(catalogue, available, settings.profiles)[1])
    popular, found = popular[:_POPULAR], []
    of_popular = logit_matrix(scorer, catalogue, popular, askers)
    for asker, seen, keys, logits in zip(askers, trails, acted_on, of_popular, strict=True):
        partners = together.partners(catalogue.keys[asker.history], _PARTNERS)
        more = catalogue.find(partners.keys)
        more = more[(more >= 0) & catalogue.available[more] & ~among(more, popular)]
        rows = np.concatenate((popular, more))
        kept = ~(among(rows, asker.history) & settings.retrieval.exclude_history)
        acted = among(catalogue.keys[rows[kept]], keys)
        if acted.any():
            logits = np.append(logits, logit_matrix(scorer, catalogue, more, [asker]))[kept]
            found.append(
                Choice(signals(catalogue, rows[kept], settings.profiles, logits, partners, seen), acted)
            )
    return found


def _queries(
    examples: Examples, catalogue: Catalogue, store: Store, settings: ProfileSettings
) -> Iterator[tuple[Asker, Array, Array]]:
    """For each impression with an action: who asked, what they had been shown, and the keys acted on."""
    items, acted = to_numpy(examples.each("item")), examples.labels > 0
    impressions = examples.impressions.select(["request_id", "user_id", "time_us", "query"])
    for place in np.unique(examples.owners[acted]).tolist():
        request_id, user_id, time_us, query = (column[place].as_py() for column in impressions.columns)
        profile = read_profile(store, user_id) or UserProfile()
        history, seen = np.frombuffer(profile.history, HISTORY_ENTRY), np.frombuffer(profile.seen, np.uint64)
        # A server has the ranker's logits from the vectors, which know nothing of the trail.
        profile = replace(profile, history=history[history["time_us"] < time_us].tobytes(), seen=b"")
        features = msgspec.json.decode(query or "null")
        yield (
            Asker(catalogue, settings, time_us, request_id, user_id, features, profile),
            seen[seen_times_us(seen) < time_us],
            items[acted & (examples.owners == place)],
        )
