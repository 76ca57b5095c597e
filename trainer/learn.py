"""Teaching a model one lesson: adapt it to the features, make room in its tables, step through, tidy up."""

import math
from collections import Counter, defaultdict

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from trainer.adapt import adapted_header, fade_accumulators, start_from_base_rates
from trainer.batches import Batcher
from trainer.layers import carry_layers
from trainer.lesson import Lesson
from trainer.model import Model
from trainer.network import Network, architecture_of
from trainer.portion import Portion, undivided
from trainer.pretrained import apply_pretrained, freeze, read_pretrained
from trainer.propose import propose_crosses
from trainer.rules import name_strongest_terms
from trainer.vocabulary import (
    RowChanges,
    embedding_rows,
    shape_embeddings,
    wide_rows,
)
from warmrank_core.arrays import Array
from warmrank_core.errors import WarmrankError
from warmrank_core.features.inputs import InputMaker
from warmrank_core.model.artefact import LAST_POSITION, Header
from warmrank_core.model.scorer import probability
from warmrank_core.settings import Settings

_MIN_BATCH, _MAX_BATCH, _STEPS_WANTED = 64, 1024, 400
_SEARCH_AT_LEAST_EVERY = 5_000_000
_SLOWING_SHARE = 0.3


def batch_size_for(examples: int, workers: int = 1) -> int:
    """A step's messages cost much the same at any size, so a long run gives each worker a full batch."""
    return min(max(examples // _STEPS_WANTED, _MIN_BATCH), _MAX_BATCH * workers)


class Course:
    """A model's preparation for one lesson, and its passes over it. The model changes in place.

    The workers of a team each take a course on their own portion. They end with the same weights, but only
    the leader's model has the whole memory, and is fit to be saved.
    """

    def __init__(
        self,
        model: Model,
        lesson: Lesson,
        settings: Settings,
        changes: RowChanges | None = None,
        portion: Portion | None = None,
        network: Network | None = None,
    ) -> None:
        """Until the first step the model scores as it did, provided that its features are unchanged.

        The `network` of an earlier course with the same settings spares TensorFlow a new graph.
        """
        self._model, self._lesson, self._settings = model, lesson, settings
        self._portion = portion or undivided(lesson)
        self._team, sample = self._portion.team, self._portion.sample
        self._random = np.random.default_rng([settings.model.seed % 2**32, model.memory.examples])
        self.changes: RowChanges = defaultdict(Counter) if changes is None else changes
        is_new = not model.dense
        pretrained = read_pretrained(settings.features)
        header = self._team.leaders(sample and adapted_header(model, sample, settings, pretrained), Header)
        carry_layers(model, header, self._random)
        model.header = header
        if is_new:
            start_from_base_rates(model, sample, self._team)
        shape_embeddings(model, self._random)
        apply_pretrained(model, pretrained)

        self._inputs = InputMaker(model.spec).make(lesson.situation)
        embedding = embedding_rows(model, self._inputs, settings, self.changes, self._team)
        wide = wide_rows(model, self._inputs, settings, self.changes, self._team)
        self._check_agreement()
        self.batcher = Batcher(model.spec, lesson, self._inputs, embedding, wide)
        fade_accumulators(model, settings.model)
        freeze(model, settings.features)
        if network is None or network.architecture != architecture_of(model):
            network = Network(model, settings.model, self._team)
        self.network = network
        self.network.load(model, self.batcher)
        self._last_pass: tuple[Array, Array] = np.zeros(0, np.int64), np.zeros(0, np.float32)

    def study(self, examples: Array | None = None, slows: bool = False) -> None:
        """One pass over these examples in this order; by default over all, in time order.

        If it `slows`, the layers come to rest by its end, and so keep less of the last batches' noise.
        """
        lesson, share = self._lesson, self._settings.model.negative_share
        examples = np.arange(len(lesson.labels)) if examples is None else examples
        weights = lesson.weights
        if share < 1 and self._model.memory.loss == "logistic":
            # Each kept negative stands for those dropped, so that scores stay calibrated.
            examples = examples[(lesson.labels[examples] > 0) | (self._random.random(len(examples)) < share)]
            weights = np.where(lesson.labels > 0, weights, weights / np.float32(share))
        total = self._team.total(len(examples))
        size = self._settings.model.batch_size or batch_size_for(total)
        if total:
            steps = math.ceil(total / size)
            paces = (
                np.minimum(np.arange(steps, 0, -1) / (steps * _SLOWING_SHARE), 1) if slows else np.ones(steps)
            )
            self._last_pass = examples, self._step_through(examples, weights, paces)

    def logits(self, examples: Array) -> Array:
        """The network's own logits, position included: those of steps in which no example has any weight."""
        steps = math.ceil(self._team.total(len(examples)) / _MAX_BATCH)
        return self._step_through(examples, np.zeros_like(self._lesson.weights), np.zeros(steps))

    def finish(self) -> None:
        model, sample = self._model, self._portion.sample
        self.network.store(model, self.batcher)
        model.memory.examples += self._portion.examples
        self._search_for_crosses()
        if sample:
            usual = model.dense["position"][np.minimum(sample.positions, LAST_POSITION)].mean()
            model.header = replace(model.header, usual_position_weight=float(usual))
            name_strongest_terms(model, self._lesson, self._inputs, self.batcher.wide)

    def _step_through(self, examples: Array, weights: Array, paces: Array) -> Array:
        """Every worker takes a step for each pace, even if some of its batches are empty."""
        parts = self._portion.batches(examples, len(paces))
        batches = (self.batcher.batch(part, weights[part]) for part in parts)
        return np.concatenate(list(map(self.network.step, batches, paces)))

    def _check_agreement(self) -> None:
        """Gradients travel by row number, so a worker with other rows would spoil the model unnoticed."""
        if self._team.size > 1:
            model = self._model
            held = (
                model.embedding.keys.data,
                model.wide.keys.data,
                repr(model.memory.loaded_embeddings).encode(),
            )
            digests = self._team.gather(np.array([xxh3_64_intdigest(it) for it in held], np.uint64))
            if np.any(digests != digests[0]):
                raise WarmrankError(
                    "the workers' tables differ: all need the same release of Warmrank and the same "
                    "files of embeddings"
                )

    def _search_for_crosses(self) -> None:
        """Each time the lineage's examples have doubled. What is found is used from the next lesson on."""
        model, memory = self._model, self._model.memory
        unsearched = memory.examples - memory.searched_at_examples
        is_due = memory.searches and unsearched >= min(memory.searched_at_examples, _SEARCH_AT_LEAST_EVERY)
        if self._settings.model.kind == "deep" or not is_due:
            return
        memory.searched_at_examples = memory.examples
        # The model knew too little during the first part of the pass for its errors to tell.
        examples, logits = (values[len(values) // 4 :] for values in self._last_pass)
        rows, sample = self._portion.sample_rows[examples], self._portion.sample
        rows, logits = self._team.joined(rows[rows >= 0]), self._team.joined(logits[rows >= 0])
        if sample is None:
            return
        inputs = self._inputs
        if sample is not self._lesson:
            order = np.argsort(rows)
            rows, logits, inputs = rows[order], logits[order], InputMaker(model.spec).make(sample.situation)
        predictions = probability(logits) if memory.loss == "logistic" else logits
        curvatures = predictions * (1 - predictions) if memory.loss == "logistic" else np.ones(len(logits))
        memory.proposed_crosses = [cross for cross in memory.proposed_crosses if cross in model.spec.crosses]
        limit = self._settings.features.max_proposed_crosses - len(memory.proposed_crosses)
        errors = predictions - sample.labels[rows]
        memory.proposed_crosses += propose_crosses(
            model.spec, inputs, rows, errors, curvatures, limit, self._random
        )
