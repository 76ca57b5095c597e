"""Giving a version its indexes. It is already live by then, and served with those of the version before."""

from collections.abc import Callable
from contextlib import suppress

import msgspec
import numpy as np

from registry.registry import Registry
from trainer.retrieval.held_out import choices, latest_unlearned, take_back_counts
from trainer.retrieval.together import together_arrays
from trainer.retrieval.vectors import logit_matrix, vector_arrays
from trainer.retrieval.weights import fit_weights
from warmrank_core.arrays import Array, first_of_each
from warmrank_core.clock import SECOND_US
from warmrank_core.columns import to_numpy
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features.catalogue import ITEM_COLUMNS, Catalogue
from warmrank_core.keys import NO_KEY
from warmrank_core.model.artefact import load_artefact
from warmrank_core.model.asker import Asker, read_profile
from warmrank_core.model.bundle import DamagedError, write_bundle
from warmrank_core.model.indexes import IndexHeader, Together, indexes_name, latest_with_indexes, read_indexes
from warmrank_core.model.popularity import Weights, popular_then_new, shown_and_acted
from warmrank_core.model.scorer import Scorer
from warmrank_core.settings import ProfileSettings, Settings
from warmrank_core.storage.seams import Store

MAX_INDEXED_ITEMS = 50_000
_QUERIES, _LATEST_IMPRESSIONS = 48, 5000
# How far, in logits, the vectors are expected to miss the ranker.
_USUAL_ERROR = 0.1
# A build that took longer than this is not repeated until it has rested so many times its own length.
_QUICK_US, _RESTS = SECOND_US, 10


def add_indexes(
    version: int, registry: Registry, tapes: Tapes, store: Store, settings: Settings, clock: Callable[[], int]
) -> None:
    files, folders, started_us = registry.files, registry.state().folders, clock()
    if version not in folders:
        return
    name = indexes_name(folders[version])
    if earlier := latest_with_indexes(files, folders, version):
        with suppress(DamagedError):
            header, arrays = read_indexes(files, earlier)
            if header.took_us > _QUICK_US and started_us < header.built_us + _RESTS * header.took_us:
                write_bundle(files, name, header, arrays)
                return

    catalogue = read_catalogue(tapes)
    rows = _worth_indexing(catalogue, settings.profiles)
    askers = _latest_askers(tapes, store, catalogue, settings.profiles, started_us)
    if not len(rows) or not askers:
        return
    scorer = Scorer(load_artefact(files, folders[version]), settings.serving.int8)
    arrays = vector_arrays(catalogue.keys[rows], logit_matrix(scorer, catalogue, rows, askers))
    held_out = latest_unlearned(tapes, registry.version(version).progress.until_us)
    # A catalogue that is ranked whole needs no weights.
    if held_out and len(rows) > settings.retrieval.candidates:
        take_back_counts(held_out, catalogue, settings.profiles)
        arrays |= together_arrays(tapes, before_us=held_out.impressions["time_us"][0].as_py())
        weights = fit_weights(choices(held_out, catalogue, Together(arrays), scorer, store, settings))
    else:
        arrays, weights = arrays | together_arrays(tapes), Weights()
    header = IndexHeader(version, clock(), clock() - started_us, len(askers) * _USUAL_ERROR**2, weights)
    write_bundle(files, name, header, arrays)


def read_catalogue(tapes: Tapes) -> Catalogue:
    catalogue = Catalogue()
    for _, items in tapes.scan("items", ITEM_COLUMNS):
        catalogue.apply_items(items)
    for _, counts in tapes.scan("item_counts"):
        catalogue.apply_counts(counts)
    return catalogue


def _worth_indexing(catalogue: Catalogue, settings: ProfileSettings) -> Array:
    """In the order of their keys."""
    rows = np.flatnonzero(catalogue.available[: len(catalogue)])
    rows = popular_then_new(rows, shown_and_acted(catalogue, rows, settings)[1])[:MAX_INDEXED_ITEMS]
    return rows[np.argsort(catalogue.keys[rows])]


def _latest_askers(
    tapes: Tapes, store: Store, catalogue: Catalogue, settings: ProfileSettings, time_us: int
) -> list[Asker]:
    """The queries of different users, as if they were made again now."""
    start = tapes["impressions"].end - _LATEST_IMPRESSIONS
    latest = tapes.read("impressions", ["user", "request", "user_id", "query"], start)
    users = to_numpy(latest["user"])
    different = np.flatnonzero(first_of_each(np.where(users == NO_KEY, to_numpy(latest["request"]), users)))
    chosen = latest.take(np.random.default_rng(0).permutation(different)[:_QUERIES])
    return [
        Asker(
            catalogue,
            settings,
            time_us,
            "",
            user_id,
            msgspec.json.decode(query or "null"),
            read_profile(store, user_id),
        )
        for user_id, query in zip(chosen["user_id"].to_pylist(), chosen["query"].to_pylist(), strict=True)
    ]
