import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from warmrank.backtest.plots import round_ticks
from warmrank.backtest.report import report_page, roc_points
from warmrank.backtest.result import judge
from warmrank.push import Intake
from warmrank_core.examples.manifest import Manifest
from warmrank_core.measures.quality import auc
from warmrank_core.settings import GateSettings

HOSTILE = "<img src=x onerror=alert(1)>"
SAMPLE = Path(__file__).parents[2] / "examples" / "events.jsonl"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(markup)
        assert not {"script", "img", "link"} & set(self.tags)
        assert not {"src", "href"} & {name for name, _ in self.attributes}
        assert not re.search(r"url\(|@import|\bnan\b|\binf\b", markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)


def page_of(scored, waiting_for=None):
    result = judge(scored, Intake(), Manifest(), [], waiting_for, GateSettings())
    return Page(report_page([HOSTILE], result, scored))


def test_backtest_writes_one_page_with_its_figures_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WARMRANK_GATE__MIN_REQUESTS", "100")
    monkeypatch.setenv("WARMRANK_GATE__MIN_POSITIVES", "100")
    command = [sys.executable, "-m", "warmrank", "backtest", SAMPLE, "--report", "out.html"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    page = Page(Path("out.html").read_text())
    assert {"ROC", "Calibration", "Quality over time", "Quality by version", "popularity"} < set(page.texts)
    assert page.tags.count("svg") == 6
    assert re.search(r"Warmrank +(\S+ \(.*?\))", ended.stdout)[1] in page.texts


def test_with_nothing_scored_it_says_why_in_plain_text():
    page = page_of(None, waiting_for=HOSTILE)
    assert sum(HOSTILE in text for text in page.texts) == 2
    assert "svg" not in page.tags


@pytest.mark.parametrize("labels", [[0], [1], [0, 0, 0], [1, 0], [1, 0] * 200])
def test_degenerate_test_data_still_makes_a_page(labels):
    rows = len(labels)
    scored = pa.table(
        {
            "label": pa.array(labels, pa.int8()),
            "timestamp": pa.array([0] * rows, pa.timestamp("us")),
            **{name: [0.5] * rows for name in ("score", "popularity")},
            **{name: [1] * rows for name in ("position", "request", "user")},
            "baseline_score": [0.5] + [np.nan] * (rows - 1),
        }
    )
    texts = page_of(scored).texts
    assert "Calibration" in texts
    assert ("ROC" in texts) == (len(set(labels)) == 2)


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_the_area_under_the_drawn_curve_is_the_auc(decimals):
    random = np.random.default_rng(0)
    labels = random.random(5000) < 0.2
    scores = (random.normal(size=5000) + labels).round(decimals)
    false, true = np.array(roc_points(labels, scores)).T
    assert len(false) <= 200
    assert np.trapezoid(true, false) == pytest.approx(auc(labels, scores), abs=0.001)


@pytest.mark.parametrize("values", [[0.62, 0.79], [0, 1], [0.5, 0.5], [0, 0], [-3, 1234]])
def test_ticks_enclose_the_values(values):
    ticks = round_ticks(values)
    assert ticks[0] <= min(values) and max(values) <= ticks[-1] and 2 <= len(ticks) <= 7
