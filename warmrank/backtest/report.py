"""A backtest as one page that needs no script and no other file."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from registry.records import Version
from warmrank import text
from warmrank.backtest.plots import Axis, Series, curves, intervals, round_ticks
from warmrank.backtest.result import Result, rival_scores
from warmrank_core.arrays import Array
from warmrank_core.clock import DAY_US, iso
from warmrank_core.columns import to_numpy
from warmrank_core.measures.estimates import Quality
from warmrank_core.measures.quality import auc

_OURS = "Warmrank"
_TONES = {_OURS: "warm", "logged order": "quiet", "popularity": "cool"}
_MEASURES = {
    "auc": ("AUC", "How often an item that was acted on outscores one that was not."),
    "ndcg": ("NDCG@10", "Users act on what comes first, which flatters the logged order."),
}
_CURVE_POINTS, _GROUPS, _LEAST_POSITIVES = 200, 10, 50
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Warmrank backtest</title>"""


def report_page(sources: Sequence[str], result: Result, scored: pa.Table | None) -> str:
    theme = (files("serving") / "dashboard" / "theme.css").read_text("utf-8")
    parts = [f'<p class="notice wait">{escape(warning)}</p>' for warning in result.warnings]
    plots: list[str] = []
    if scored is not None and result.quality:
        qualities = {_OURS: result.quality} | {rival.name: rival.quality for rival in result.rivals}
        parts.append(_summary(result, qualities))
        plots += _score_plots(scored, qualities)
    plots += _version_plot(result.versions)
    parts += [f'<div class="pair">{"".join(plots)}</div>', _version_table(result.versions)]
    read = (
        f"{', '.join(Path(it).name for it in sources)}: {result.events.accepted:,} events accepted "
        f"and {result.events.refused:,} refused, making {result.examples:,} examples"
    )
    return (
        f"{_HEAD}<style>{theme} td:not(:last-child) {{ white-space: nowrap }}</style>"
        f'<header><h1>Warmrank backtest</h1><p class="note">{escape(read)}</p></header>'
        f"<main>{''.join(parts)}</main></html>"
    )


def roc_points(labels: Array, scores: Array) -> list[tuple[float, float]]:
    """False and true positive rates, at most `_CURVE_POINTS` of them. Tied scores make one straight step.

    >>> roc_points(np.array([1, 0, 1, 0]), np.array([0.9, 0.5, 0.5, 0.1]))
    [(0.0, 0.0), (0.0, 0.5), (0.5, 1.0), (1.0, 1.0)]
    """
    ranks = np.unique(-scores, return_inverse=True)[1]
    false, true = (np.cumsum([0, *np.bincount(ranks, labels == label)]) for label in (0, 1))
    kept = np.unique(np.searchsorted(false + true, np.linspace(0, len(labels), _CURVE_POINTS)))
    return list(zip((false[kept] / false[-1]).tolist(), (true[kept] / true[-1]).tolist(), strict=True))


def _summary(result: Result, qualities: dict[str, Quality]) -> str:
    tested = qualities[_OURS]
    note = (
        f"Tested on {tested.examples:,} examples, {tested.positives:,} of them positive, from "
        f"{tested.requests:,} requests by {tested.users:,} users. Intervals are 95%, by user."
    )
    rows = [(name, *text.quality_cells(quality)) for name, quality in qualities.items()]
    leads = [
        (it.name, text.interval(it.difference.auc, "+.4f"), text.interval(it.difference.ndcg, "+.4f"))
        for it in result.rivals
    ]
    tables = (
        _table(("", *text.QUALITY_HEADINGS), rows),
        "<h3>Warmrank's lead on the same examples, which is clear if its interval leaves out 0</h3>",
        _table(("over", "AUC", "NDCG@10"), leads),
    )
    return _card("Beside simpler ways to rank", note, "".join(tables))


def _score_plots(scored: pa.Table, qualities: dict[str, Quality]) -> Iterator[str]:
    labels, every = to_numpy(scored["label"]), {_OURS: to_numpy(scored["score"])} | rival_scores(scored)
    scores = {name: every[name] for name, quality in qualities.items() if quality.auc}
    if scores:
        yield _roc(labels, scores)
    yield _calibration(labels, every[_OURS])
    for measure, (title, note) in _MEASURES.items():
        estimates = {name: getattr(quality, measure) for name, quality in qualities.items()}
        if rows := [(name, _tone(name), it) for name, it in estimates.items() if it]:
            yield _card(f"{title}, with 95% intervals", note, intervals(title, rows))
    yield from _over_time(labels, scores, to_numpy(scored["timestamp"].cast(pa.int64())))


def _roc(labels: Array, scores: dict[str, Array]) -> str:
    series = [
        Series(name, _tone(name), roc_points(labels[np.isfinite(its)], its[np.isfinite(its)]))
        for name, its in scores.items()
    ]
    shares, chance = round_ticks([0, 1]), Series("chance", "faint", [(0, 0), (1, 1)], "dashed")
    plot = curves(Axis("false positive rate", shares), Axis("true positive rate", shares), [*series, chance])
    return _card("ROC", "The nearer the top left corner, the better.", plot)


def _calibration(labels: Array, scores: Array) -> str:
    groups = np.array_split(np.argsort(scores), min(_GROUPS, len(scores)))
    points = [(scores[rows].mean(), labels[rows].mean()) for rows in groups]
    ticks = round_ticks([0, np.max(points)])
    series = [
        Series(_OURS, "warm", points, "dotted trace"),
        Series("exact", "faint", [(0, 0), (ticks[-1], ticks[-1])], "dashed"),
    ]
    plot = curves(Axis("mean score", ticks), Axis("share acted on", ticks), series)
    note = "The tested examples, in equal groups by score."
    return _card("Calibration", note, plot)


def _over_time(labels: Array, scores: dict[str, Array], times_us: Array) -> Iterator[str]:
    spans = min(_GROUPS, int(labels.sum()) // _LEAST_POSITIVES)
    edges = np.unique(np.quantile(times_us, np.linspace(0, 1, spans + 1)))
    series = [Series(name, _tone(name), [], "dotted trace") for name in scores]
    for start, end in pairwise(edges):
        inside = (start <= times_us) & ((times_us < end) | (end == edges[-1]))
        for it in series:
            rows = inside & np.isfinite(scores[it.name])
            if (value := auc(labels[rows], scores[it.name][rows])) is not None:
                it.points = [*it.points, ((start + end) / 2, value)]
    if values := [value for it in series for _, value in it.points]:
        digits = slice(2, 10) if edges[-1] - edges[0] > 3 * DAY_US else slice(11, 19)
        title = f"time, from {iso(int(edges[0]))}"
        time = Axis(title, np.linspace(edges[0], edges[-1], 4).tolist(), lambda us: iso(int(us))[digits])
        plot = curves(time, Axis("AUC", round_ticks(values)), series)
        yield _card("Quality over time", "The tested examples, in spans of equal size.", plot)


def _version_plot(versions: Sequence[Version]) -> Iterator[str]:
    measured = [(it.version, it.status, it.quality.auc) for it in versions if it.quality.auc]
    if len(measured) < 2:
        return
    band = [(n, it.high) for n, _, it in measured] + [(n, it.low) for n, _, it in reversed(measured)]
    series = [
        Series(status, tone, [(n, it.value) for n, its, it in measured if its == status], style)
        for status, tone, style in (("promoted", "warm", "dotted trace"), ("rejected", "quiet", "dots"))
    ]
    x = Axis("version", round_ticks([n for n, _ in band], least_step=1))
    y = Axis("AUC", round_ticks([bound for _, bound in band]))
    plot = curves(x, y, [*series, Series("", "warm", band, "band")])
    yield _card("Quality by version", "Each on its own holdout, with 95% intervals.", plot)


def _version_table(versions: Sequence[Version]) -> str:
    rows = [
        (it.version, it.parent, it.status, iso(it.created_us), f"{it.trained_on.examples:,}", it.reason)
        for it in versions
    ]
    table = _table(("version", "parent", "status", "made", "examples", "why"), rows)
    return _card("Versions", "As the gate decided, in simulated time.", table) if rows else ""


def _tone(name: str) -> str:
    return _TONES.get(name, "good")


def _card(title: str, note: str, markup: str) -> str:
    return (
        f'<section class="card"><h2>{escape(title)}</h2><p class="note">{escape(note)}</p>{markup}</section>'
    )


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape('-' if it is None else str(it))}</{tag}>" for it in cells)

    body = "".join(row("td", cells) for cells in rows)
    return f'<div class="scrolls"><table>{row("th", headings)}{body}</table></div>'
