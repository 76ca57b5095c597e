"""A model fitted to a table, with what is needed to read another table like it."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warmrank.logs.flat import read_flat
from warmrank_core.arrays import Array
from warmrank_core.errors import WarmrankError
from warmrank_core.features.bags import as_text
from warmrank_core.features.situation import flat_situation
from warmrank_core.model.artefact import Artefact, load_artefact
from warmrank_core.model.scorer import Scorer, probability
from warmrank_core.settings import FileSettings
from warmrank_core.storage.folder_files import FolderFiles
from warmrank_core.storage.journal import seal, unseal

_DESCRIPTION = "model.json"


class Task(msgspec.Struct):
    options: FileSettings
    types: dict[str, str]
    # Of two classes, one model scores the second; of more, each has a model. None: the target is a number.
    classes: list[str]
    mean: float = 0.0
    spread: float = 1.0
    # As `FlatTable` has it. Without it, each file decides how its categories are spelt.
    as_written: list[str] | None = None

    @property
    def scored_classes(self) -> list[str]:
        return self.classes[1:] if len(self.classes) == 2 else self.classes


class Predictor(NamedTuple):
    task: Task
    artefacts: list[Artefact]

    def save(self, folder: Path) -> None:
        files = FolderFiles(folder)
        for number, artefact in enumerate(self.artefacts):
            artefact.save(files, f"model-{number}")
        files.create(_DESCRIPTION, seal(self.task))

    def predict(self, path: str, needs_labels: bool = False) -> pa.Table:
        """In the file's order: `label` if it has one, `score`, and for classes `prediction`."""
        task, scorers = self.task, list(map(Scorer, self.artefacts))
        label = task.options.label or ""
        table = read_flat(path, task.options, task.types, task.as_written, needs_labels)
        if needs_labels and label not in table.types:
            raise WarmrankError(f"{path} has no column {label} to test against")
        labels, chunks = [], [np.zeros((0, len(scorers)))]
        for rows in table.rows:
            labels += [row.pop(label, None) for row in rows] if label in table.types else []
            situation = flat_situation(rows)
            chunks.append(np.column_stack([scorer.logits(situation).total for scorer in scorers]))
        columns = {"label": self._labels(labels, path)} if label in table.types else {}
        return pa.table(columns | self._scores(np.concatenate(chunks)))

    def _labels(self, values: list[Any], path: str) -> Any:
        classes = self.task.classes
        if not classes:
            return pa.array(values, pa.float64())
        texts = [None if value is None else as_text(value) for value in values]
        if unknown := set(texts) - {*classes, None}:
            row = next(number for number, text in enumerate(texts) if text in unknown)
            raise WarmrankError(
                f'{path} row {row + 1}: the label "{texts[row]}" is not one of those trained on, {classes}'
            )
        labels = pa.array(texts, pa.string())
        return pc.equal(labels, classes[1]).cast(pa.int8()) if len(classes) == 2 else labels

    def _scores(self, logits: Array) -> dict[str, Any]:
        task = self.task
        if not task.classes:
            return {"score": logits[:, 0] * task.spread + task.mean}
        chances, classes = probability(logits), pa.array(task.classes)
        if len(task.classes) == 2:
            return {"score": chances[:, 0], "prediction": classes.take((chances[:, 0] >= 0.5).astype(int))}
        chances /= chances.sum(axis=1, keepdims=True)
        of_each = {f"score.{name}": column for name, column in zip(task.classes, chances.T, strict=True)}
        return {"score": chances.max(axis=1), "prediction": classes.take(chances.argmax(axis=1)), **of_each}


def load_predictor(folder: Path) -> Predictor:
    files = FolderFiles(folder)
    if not files.exists(_DESCRIPTION):
        raise WarmrankError(f"{folder} holds no model; make one with `warmrank fit --save {folder}`")
    task = unseal(_DESCRIPTION, files.read(_DESCRIPTION), Task)
    return Predictor(task, [load_artefact(files, f"model-{n}") for n in range(len(task.scored_classes) or 1)])
