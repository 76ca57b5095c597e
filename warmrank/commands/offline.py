"""Commands that work on files alone, with no server."""

import tempfile
from pathlib import Path
from typing import Any

import click

from warmrank.commands.options import OutputFile, file_options, json_option, report
from warmrank.progress import progress_bar
from warmrank_core.events.times import parse_time
from warmrank_core.settings import Settings

_scores_option = click.option(
    "--scores", type=OutputFile(), metavar="OUT.parquet", help="Write each row's score."
)


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="[KIND:]FILE...")
@click.option(
    "--test-from", metavar="TIME", help="Learn from the requests before then, and only score the rest."
)
@_scores_option
@click.option("--report", "page", type=OutputFile(), metavar="OUT.html", help="Write a page of plots.")
@json_option
@file_options
def backtest(
    files: tuple[str, ...],
    test_from: str | None,
    scores: Path | None,
    page: Path | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Replay logs through the real pipeline in simulated time, and say how well it ranks."""
    try:
        test_from_us = None if test_from is None else parse_time(test_from)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--test-from") from None
    _load_tensorflow(settings)
    import pyarrow.parquet as pq

    from warmrank.backtest.replay import Replay
    from warmrank.backtest.report import report_page
    from warmrank.backtest.result import describe, judge, score_table

    with tempfile.TemporaryDirectory(prefix="warmrank-") as home, progress_bar() as advance:
        replay = Replay(files, settings, home, advance)
        scored = replay.as_it_happened() if test_from_us is None else replay.split_at(test_from_us)
        versions = replay.registry.versions()
    result = judge(scored, replay.intake, replay.tapes.manifest, versions, replay.waiting_for, settings.gate)
    if scores:
        pq.write_table(score_table(scored), scores)
    if page:
        page.write_text(report_page(files, result, scored), "utf-8", errors="replace")
    report(result, as_json, describe)


@click.command()
@click.argument("train")
@click.option("--test", metavar="FILE", help="A table to measure the result on.")
@click.option(
    "--positive", metavar="CLASS", help="Of two classes, the one to score; by default the later in order."
)
@click.option(
    "--save", type=click.Path(file_okay=False, path_type=Path), metavar="FOLDER", help="For `predict`."
)
@_scores_option
@json_option
@file_options
def fit(
    train: str,
    test: str | None,
    positive: str | None,
    save: Path | None,
    scores: Path | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Train the same model on a flat table, for classes or a number."""
    if scores and not test:
        raise click.UsageError("--scores needs --test, whose rows it scores")
    if test and not Path(test).exists():
        raise click.BadParameter(f"{test} does not exist", param_hint="--test")
    if save and save.exists() and any(save.iterdir()):
        raise click.BadParameter(f"{save} is not empty", param_hint="--save")
    _load_tensorflow(settings)
    import pyarrow.parquet as pq

    from warmrank.tables.fit import evaluate, fit

    with progress_bar() as advance:
        predictor = fit(train, settings, positive, advance)
    if save:
        predictor.save(save)
    spec = predictor.artefacts[0].header.spec
    summary: dict[str, Any] = {
        "classes": predictor.task.classes,
        "features": [feature.name for feature in spec.features],
        "crosses": [" x ".join(cross) for cross in spec.crosses],
    }
    if test:
        scored = predictor.predict(test, needs_labels=True)
        summary |= {"test_rows": len(scored), **evaluate(predictor.task, scored)}
        if scores:
            pq.write_table(scored, scores)
    report(summary, as_json, _describe)


@click.command()
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("table")
@click.argument("out", type=OutputFile(), metavar="OUT.parquet")
@json_option
def predict(model: Path, table: str, out: Path, as_json: bool) -> None:
    """Score a table with a model that `fit --save` made."""
    import pyarrow.parquet as pq

    from warmrank.tables.predictor import load_predictor

    scored = load_predictor(model).predict(table)
    pq.write_table(scored, out)
    report(
        {"rows": len(scored), "file": str(out)}, as_json, lambda _: f"wrote {len(scored):,} scores to {out}"
    )


def _load_tensorflow(settings: Settings) -> None:
    from trainer.tensorflow_setup import load_tensorflow

    load_tensorflow(settings.trainer.threads)


def _describe(summary: dict[str, Any]) -> str:
    from warmrank.text import table

    def cell(value: Any) -> Any:
        return (
            ", ".join(value)
            if isinstance(value, list)
            else f"{value:.4f}"
            if isinstance(value, float)
            else value
        )

    return table([(name.replace("_", " "), cell(value)) for name, value in summary.items() if value != []])
