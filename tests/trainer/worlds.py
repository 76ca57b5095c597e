"""Small made-up worlds with a known truth, and shorthand for training and scoring on them."""

from typing import NamedTuple

import msgspec
import numpy as np

from tests.pipeline import DAY, Pipeline, action, impression
from trainer.export import export
from trainer.model import Model
from trainer.plan import in_time_order
from trainer.train import train
from warmrank_core.examples.reader import in_chunks, open_tapes, outline
from warmrank_core.model.scorer import Scorer, probability
from warmrank_core.settings import Settings

NO_PROFILES = {"profiles": {"enabled": False}}


def settings_of(**sections):
    sections["model"] = {"hidden": (32, 16), "embedding_dim": 8} | sections.get("model", {})
    return msgspec.convert(sections, Settings)


def traffic(visits, seed=0):
    """Events for (impression's keys, {item: chance of a click}) pairs, ten seconds apart."""
    random, events = np.random.default_rng(seed), []
    for number, (keys, chances) in enumerate(visits):
        events.append(impression(f"r{number}", 10 * number, keys.pop("items", chances), **keys))
        clicked = [item for item, chance in chances.items() if random.random() < chance]
        events += [action(f"r{number}", 10 * number + 1, item) for item in clicked]
    return events


class World(NamedTuple):
    tapes: object
    labels: object

    def examples(self, start=0, end=None):
        return next(in_chunks(self.tapes, self.labels[start:end], 10**9))

    def learn(self, settings, start=0, end=None, model=None):
        model = model or Model()
        train(model, self.tapes, self.labels[start:end], settings)
        return model

    def logits(self, model, start=0, end=None):
        return Scorer(export(model)).logits(self.examples(start, end).situation)

    def scores(self, model, start=0, end=None):
        return probability(self.logits(model, start, end).total)


def joined(home, events, **sections):
    tapes = open_tapes(Pipeline(home, **sections).land(events).drain(400 * DAY).files)
    return World(tapes, in_time_order(outline(tapes, [(0, tapes["labels"].end)])))


def feature(model, name):
    return next(feature for feature in model.spec.features if feature.name == name)
