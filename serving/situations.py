"""A made-up request, which takes a new version through every step before a real one does."""

from warmrank_core.features.affinities import Affinities
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.features.situation import Situation
from warmrank_core.model.asker import Asker
from warmrank_core.settings import ProfileSettings


def trial_situation(affinities: Affinities) -> Situation:
    catalogue = Catalogue()
    rows = catalogue.enrol(["first", "second"])
    return Asker(catalogue, ProfileSettings(), 0, "trial", None, None, None).situation(rows, None, affinities)
