"""Plots as SVG, styled by the dashboard's theme."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from warmrank_core.measures.estimates import Estimate

_WIDTH, _HEIGHT = 560, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 530, 10, 256
_NAMES_WIDTH, _ROW_HEIGHT = 130, 40


@dataclass
class Series:
    name: str
    tone: str
    points: Sequence[Sequence[float]]
    # "trace", "dashed", "dots", "dotted trace" or "band".
    style: str = "trace"


@dataclass
class Axis:
    title: str
    ticks: Sequence[float]
    label: Callable[[float], str] = "{:g}".format

    def place(self, value: float, start: float, end: float) -> str:
        return f"{np.interp(value, (self.ticks[0], self.ticks[-1]), (start, end)):.1f}"


def round_ticks(values: Sequence[float], least_step: float = 0.001) -> list[float]:
    """About five round numbers that enclose the values.

    >>> round_ticks([0.62, 0.79])
    [0.6, 0.65, 0.7, 0.75, 0.8]
    """
    rough = max((max(values) - min(values)) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    first = math.floor(min(values) / step)
    return [round(n * step, 9) for n in range(first, max(first + 1, math.ceil(max(values) / step)) + 1)]


def curves(x: Axis, y: Axis, series: Sequence[Series]) -> str:
    marks = [*_x_axis(x, _LEFT, _BOTTOM)]
    for tick in y.ticks:
        level = y.place(tick, _BOTTOM, _TOP)
        marks.append(f'<path class="grid" d="M{_LEFT},{level}H{_RIGHT}"/>')
        marks.append(_text(y.label(tick), f'x="{_LEFT - 8}" y="{level}" dy="4"', "end"))
    marks.append(_text(y.title, f'transform="translate(10,{(_TOP + _BOTTOM) / 2}) rotate(-90)"'))
    for it in reversed(series):
        placed = [(x.place(a, _LEFT, _RIGHT), y.place(b, _BOTTOM, _TOP)) for a, b in it.points]
        if it.style != "dots":
            style = "trace dashed" if it.style == "dashed" else it.style
            marks.append(f'<polyline class="{style} {it.tone}" points="{" ".join(map(",".join, placed))}"/>')
        if it.style.startswith("dot"):
            marks += [f'<circle class="mark {it.tone}" cx="{a}" cy="{b}" r="3.5"/>' for a, b in placed]
    keys = (f'<span class="key {it.tone}">{escape(it.name)}</span>' for it in series if it.name and it.points)
    return f'{_svg(marks, _HEIGHT, f"{y.title} by {x.title}")}<p class="legend">{"".join(keys)}</p>'


def intervals(title: str, rows: Sequence[tuple[str, str, Estimate]]) -> str:
    """Each row is a name, a tone and an estimate."""
    x = Axis(title, round_ticks([bound for *_, it in rows for bound in (it.low, it.high)]))
    bottom = _TOP + _ROW_HEIGHT * len(rows)
    marks = [*_x_axis(x, _NAMES_WIDTH, bottom)]
    for row, (name, tone, it) in enumerate(rows):
        level = _TOP + _ROW_HEIGHT * (row + 0.6)
        low, value, high = (x.place(number, _NAMES_WIDTH, _RIGHT) for number in (it.low, it.value, it.high))
        marks += [
            _text(name, f'y="{level}" dy="4"', "start"),
            f'<path class="trace {tone}" d="M{low},{level}H{high}"/>',
            f'<circle class="mark {tone}" cx="{value}" cy="{level}" r="4.5"/>',
            _text(f"{it.value:.3f}", f'x="{value}" y="{level - 9}"'),
        ]
    return _svg(marks, bottom + _HEIGHT - _BOTTOM, title)


def _x_axis(x: Axis, left: int, bottom: int) -> Iterator[str]:
    for tick in x.ticks:
        across = x.place(tick, left, _RIGHT)
        yield f'<path class="grid" d="M{across},{_TOP}V{bottom}"/>'
        yield _text(x.label(tick), f'x="{across}" y="{bottom + 16}"')
    yield _text(x.title, f'x="{(left + _RIGHT) / 2}" y="{bottom + 36}"')


def _text(text: str, where: str, anchor: str = "middle") -> str:
    return f'<text {where} text-anchor="{anchor}">{escape(text)}</text>'


def _svg(marks: Sequence[str], height: int, name: str) -> str:
    return (
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(name)}">{"".join(marks)}</svg>'
    )
