"""A made-up request, which takes a new version through every step before a real one does."""

import numpy as np

from warmrank_core.features.affinities import ITEM_ID, Affinities
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.features.encode import unknown_keys
from warmrank_core.features.situation import Situation
from warmrank_core.features.spec import Feature, Spec
from warmrank_core.model.artefact import Artefact, Header
from warmrank_core.model.asker import Asker
from warmrank_core.model.key_index import index_keys
from warmrank_core.model.scorer import Scorer
from warmrank_core.settings import ProfileSettings


def trial_situation(affinities: Affinities) -> Situation:
    catalogue = Catalogue()
    rows = catalogue.enrol(["first", "second"])
    return Asker(catalogue, ProfileSettings(), 0, "trial", None, None, None).situation(rows, None, affinities)


def try_out(scorer: Scorer) -> Affinities:
    """Returns the affinities that the version reads."""
    affinities = Affinities([feature.name for feature in scorer.header.spec.features])
    situation = trial_situation(affinities)
    scorer.logits_from_parts(situation, scorer.item_parts(situation.items), situation.item_of_row)
    return affinities


def made_up_scorer() -> Scorer:
    """The least that runs the kernels of a real one, up to its layers."""
    features = (Feature(ITEM_ID, "item", "category", embedding_dim=2),)
    index, arrays = index_keys(unknown_keys(features)), {"bias": np.zeros((), np.float32)}
    for table, shape in (("embedding", (1, 2)), ("wide", (1,))):
        parts = {"keys": index.keys, "directory": index.directory, "values": np.zeros(shape, np.float32)}
        arrays |= {f"{table}.{name}": array for name, array in parts.items()}
    return Scorer(Artefact(Header(Spec(features), (), False), arrays))
