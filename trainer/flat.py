"""The same model on a flat table. Unlike clicks, a small table is worth several passes."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from trainer.learn import Course
from trainer.lesson import Lesson, from_rows
from trainer.model import Loss, Memory, Model
from warmrank_core.arrays import Array
from warmrank_core.load_settings import with_overrides
from warmrank_core.settings import ModelSettings, Settings

# A table up to this long is one lesson, studied until held-out rows stop gaining. A longer one gets one pass.
_LESSON_ROWS = 300_000
_HELD_OUT_SHARE = 0.15
# Multiples of the wide and the deep learning rates to try.
_PACES = ((1, 1.0), (10, 1.0), (10, 0.03))
_DEEP_RATES = ("embedding_learning_rate", "layer_learning_rate")
_MAX_PASSES, _PATIENCE = 40, 2


def fit_table(
    rows: Sequence[bytes],
    targets: Array,
    loss: Loss,
    settings: Settings,
    on_progress: Callable[[float], None],
) -> Model:
    """`rows` are MessagePack maps, which take a fraction of the memory that dictionaries would."""
    random = np.random.default_rng(settings.model.seed % 2**32)
    order = random.permutation(len(rows))

    def lesson_of(chosen: Array) -> Lesson:
        return from_rows([msgspec.msgpack.decode(rows[row]) for row in chosen.tolist()], targets[chosen])

    model = Model(memory=Memory(loss))
    for start in range(0, len(order), _LESSON_ROWS):
        lesson = lesson_of(order[start : start + _LESSON_ROWS])
        _study(model, lesson, settings, 1, random)
        on_progress(min(1, (start + _LESSON_ROWS) / len(order)) if len(order) > _LESSON_ROWS else 0.1)
    if len(order) > _LESSON_ROWS:
        return model

    def new_model() -> Model:
        """With the crosses that the first pass proposed, and no search for more."""
        return Model(memory=Memory(loss, proposed_crosses=model.memory.proposed_crosses, searches=False))

    trials = []
    for paced in (paces := _paces(settings)):
        trials.append((*_best_passes(new_model(), lesson, paced, random), paced))
        on_progress(0.1 + 0.8 * len(trials) / len(paces))
    _, passes, best = min(trials, key=lambda trial: trial[0])
    return _study(new_model(), lesson, best, passes, random)


def _paces(settings: Settings) -> list[Settings]:
    """The default rates suit a noisy stream; a table may want its wide part quicker and its deep part slower.

    Rates that the user has set are used as they are.
    """
    model, default = settings.model, ModelSettings()
    if any(getattr(model, rate) != getattr(default, rate) for rate in (*_DEEP_RATES, "wide_learning_rate")):
        return [settings]
    paces = {
        (1 if model.kind == "deep" else wide, 1 if model.kind == "wide" else deep) for wide, deep in _PACES
    }
    return [
        with_overrides(
            settings,
            {
                "model": {rate: getattr(model, rate) * deep for rate in _DEEP_RATES}
                | {"wide_learning_rate": model.wide_learning_rate * wide}
            },
        )
        for wide, deep in sorted(paces)
    ]


def _study(
    model: Model, lesson: Lesson, settings: Settings, passes: int, random: np.random.Generator
) -> Model:
    course = Course(model, lesson, settings)
    for _ in range(passes):
        course.study(random.permutation(len(lesson.labels)))
    course.finish()
    return model


def _best_passes(
    model: Model, lesson: Lesson, settings: Settings, random: np.random.Generator
) -> tuple[float, int]:
    """The lowest loss on held-out rows, and how many passes reach it."""
    held_out, studied = np.split(
        np.arange(len(lesson.labels)), [max(1, int(len(lesson.labels) * _HELD_OUT_SHARE))]
    )
    course, targets = Course(model, lesson, settings), lesson.labels[held_out]
    losses: list[float] = []
    while len(losses) < _MAX_PASSES and (not losses or len(losses) - np.argmin(losses) <= _PATIENCE):
        course.study(random.permutation(studied))
        logits = course.logits(held_out)
        each = (
            np.logaddexp(0, logits) - targets * logits
            if model.memory.loss == "logistic"
            else (logits - targets) ** 2
        )
        losses.append(float(each.mean()))
    return min(losses), int(np.argmin(losses)) + 1
