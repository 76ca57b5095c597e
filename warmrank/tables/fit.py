"""Fitting a table: what its label asks for, the training, and how the result does on a test file."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from trainer.export import export
from trainer.flat import fit_table
from trainer.model import Loss
from warmrank.logs.flat import read_flat
from warmrank.progress import Advance
from warmrank.tables.predictor import Predictor, Task
from warmrank_core.columns import to_numpy
from warmrank_core.errors import WarmrankError
from warmrank_core.features.bags import as_text
from warmrank_core.measures.quality import auc, log_loss
from warmrank_core.model.artefact import Artefact
from warmrank_core.settings import Settings

_MAX_CLASSES = 20
_MIN_ROWS = 10


def fit(path: str, settings: Settings, positive: str | None, advance: Advance) -> Predictor:
    label = settings.files.label
    if label is None:
        raise WarmrankError("name the column to learn with --label COLUMN")
    table = read_flat(path, settings.files)
    rows: list[bytes] = []
    values: list[Any] = []
    for chunk in table.rows:
        values += [row.pop(label) for row in chunk]
        rows += map(msgspec.msgpack.encode, chunk)
    if len(rows) < _MIN_ROWS:
        raise WarmrankError(f"{path} has {len(rows)} rows; at least {_MIN_ROWS} are needed")

    classes = _classes(label, table.types[label], values, positive)
    task = Task(settings.files, table.types, classes, as_written=sorted(table.as_written))
    loss: Loss = "logistic" if task.classes else "squared"
    if task.classes:
        texts = np.array(list(map(as_text, values)))
        targets = [texts == name for name in task.scored_classes]
    else:
        numbers = np.array(values, float)
        task = replace(task, mean=float(numbers.mean()), spread=float(numbers.std()))
        targets = [(numbers - task.mean) / task.spread]
    artefacts: list[Artefact] = []
    for of_model in targets:
        model = fit_table(
            rows,
            of_model,
            loss,
            settings,
            lambda share: advance("training", (len(artefacts) + share) / len(targets)),
        )
        if not model.spec.features:
            raise WarmrankError(f"{path} has no column to learn {label} from")
        artefacts.append(export(model))
    return Predictor(task, artefacts)


def evaluate(task: Task, scores: pa.Table) -> dict[str, float | None]:
    labels, predicted = to_numpy(scores["label"]), to_numpy(scores["score"])
    if not len(labels):
        return {}
    if not task.classes:
        errors = predicted - labels
        explained = float(1 - np.mean(errors**2) / labels.var()) if labels.var() else None
        return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(abs(errors).mean()), "r2": explained}
    if len(task.classes) > 2:
        return {"accuracy": float((labels == to_numpy(scores["prediction"])).mean())}
    accuracy = float(((predicted >= 0.5) == labels).mean())
    return {"auc": auc(labels, predicted), "accuracy": accuracy, "log_loss": log_loss(labels, predicted)}


def _classes(label: str, kind: str, values: list[Any], positive: str | None) -> list[str]:
    """Empty for a numeric target. Of two classes the later in order is the positive one: 1, true, yes."""
    if kind == "list":
        raise WarmrankError(f"the label {label} holds lists; it must hold one class or number in each row")
    classes = list(map(as_text, sorted(set(values))))
    if len(classes) == 1:
        raise WarmrankError(f'the label {label} is "{classes[0]}" in every row, so there is nothing to learn')
    if positive is not None and (len(classes) != 2 or positive not in classes):
        raise WarmrankError(
            f'--positive "{positive}" must be one of two classes; {label} has {classes[:_MAX_CLASSES]}'
        )
    if kind == "number" and len(classes) > 2:
        return []
    if len(classes) > _MAX_CLASSES:
        raise WarmrankError(f"the label {label} has {len(classes):,} classes; the limit is {_MAX_CLASSES}")
    return sorted(classes, key=lambda name: name == positive)
