import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from warmrank.cli import warmrank
from warmrank.tables.predictor import load_predictor
from warmrank_core.errors import WarmrankError
from warmrank_core.measures.quality import ndcg

EVENTS = Path(__file__).parents[2] / "examples" / "events.jsonl"


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    result = CliRunner().invoke(warmrank, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def write_table(path, label_of, rows=1500, seed=0):
    random = np.random.default_rng(seed)
    size, colour = random.uniform(0, 10, rows).round(2), random.choice(["red", "green", "blue"], rows)
    pyarrow.csv.write_csv(pa.table({"size": size, "colour": colour, "y": label_of(size, colour)}), path)
    return label_of(size, colour)


def test_fit_scores_two_classes_in_the_test_files_order_and_predict_agrees():
    def label_of(size, colour):
        return np.where((size > 5) != (colour == "red"), "yes", "no")

    write_table("train.csv", label_of)
    truth = write_table("test.csv", label_of, 300, seed=1)
    summary = run(
        "fit",
        "train.csv",
        "--label",
        "y",
        "--test",
        "test.csv",
        "--scores",
        "s.parquet",
        "--save",
        "m",
        "--json",
    )
    scores = pq.read_table("s.parquet")
    assert summary["classes"] == ["no", "yes"] and summary["auc"] > 0.98
    assert scores["label"].to_pylist() == (truth == "yes").astype(int).tolist()

    pyarrow.csv.write_csv(pyarrow.csv.read_csv("test.csv").drop_columns("y"), "new.csv")
    run("predict", "m", "new.csv", "p.parquet")
    assert pq.read_table("p.parquet") == scores.drop_columns("label")

    Path("odd.csv").write_text("size,colour,y\n1,red,yes\n2,red,maybe\n")
    with pytest.raises(WarmrankError, match='row 2: the label "maybe" is not one of those trained on'):
        run("predict", "m", "odd.csv", "p.parquet")

    Path("gaps.csv").write_text("size,colour,y\n1,red,yes\n2,red,\n")
    run("predict", "m", "gaps.csv", "p.parquet")
    assert pq.read_table("p.parquet")["label"].to_pylist() == [1, None]
    with pytest.raises(WarmrankError, match=r"line 3.*the label y is missing"):
        load_predictor(Path("m")).predict("gaps.csv", needs_labels=True)


def test_predict_spells_a_category_as_training_did_whatever_else_the_file_holds():
    cells = [("True", "True", "1.0", "1"), ("False", "False", "2.5", "2"), ("Unknown", "True", "1.0", "3")]
    lines = [
        "mixed,flag,size_code,shop_id,y",
        *(",".join([*cells[n % 3], str(n % 3 % 2)]) for n in range(300)),
    ]
    Path("train.csv").write_text("\n".join(lines))
    run("fit", "train.csv", "--label", "y", "--type", "size_code=category", "--save", "m")

    def first_score(*rows):
        Path("new.csv").write_text("\n".join(["mixed,flag,size_code,shop_id", *rows]))
        return load_predictor(Path("m")).predict("new.csv")["score"][0].as_py()

    expected = first_score(*map(",".join, cells))
    assert first_score("True,True,1.0,1") == expected
    assert first_score("True,TRUE,1.0,1.0", "x,maybe,x,2.5") == expected
    assert first_score("x,True,1.0,1") != expected


@pytest.mark.parametrize(
    ("label_of", "measure"),
    [
        (lambda size, colour: 1000 + 30 * size + 200 * (colour == "red"), "r2"),
        (
            lambda size, colour: np.where(size < 3, "small", np.where(colour == "red", "hot", "cold")),
            "accuracy",
        ),
    ],
    ids=["a number", "three classes"],
)
def test_fit_learns_other_kinds_of_label(label_of, measure):
    write_table("train.csv", label_of)
    write_table("test.csv", label_of, 300, seed=1)
    assert run("fit", "train.csv", "--label", "y", "--test", "test.csv", "--json")[measure] > 0.95


def test_fit_refuses_a_label_that_never_varies():
    write_table("train.csv", lambda size, _: np.ones(len(size), int))
    with pytest.raises(WarmrankError, match='y is "1" in every row'):
        run("fit", "train.csv", "--label", "y")


def test_backtest_scores_only_with_versions_that_were_live_and_compares_with_the_teams_ranker():
    events, random = [json.loads(line) for line in EVENTS.read_text().splitlines()], np.random.default_rng(0)
    for event in events:
        if event["event"] == "impression":
            event["items"] = [{"item_id": item, "baseline_score": random.random()} for item in event["items"]]
    Path("events.jsonl").write_text("\n".join(map(json.dumps, events)))
    result = run("backtest", "events.jsonl", "--scores", "s.parquet", "--json")
    first = result["versions"][0]
    assert first["status"] == "promoted" and first["shadowed_quality"]["auc"]["value"] == pytest.approx(
        0.5, abs=0.06
    )
    assert "baseline_score" not in " ".join(feature["name"] for feature in first["features"])
    rivals = {rival["name"]: rival["difference"]["auc"] for rival in result["rivals"]}
    assert (
        rivals.keys() == {"logged order", "popularity", "baseline_score"}
        and rivals["baseline_score"]["low"] > 0
    )

    scores = pq.read_table("s.parquet")
    assert scores.column_names == ["request_id", "item_id", "label", "score"]
    known = first["trained_on"]["examples"] + first["held_out"]["examples"]
    assert 0 < len(scores) == result["quality"]["examples"] <= result["examples"] - known


def test_backtest_says_when_the_data_is_too_thin_and_nothing_was_promoted():
    lines = EVENTS.read_text().splitlines()[:500]
    Path("few.jsonl").write_text("\n".join(lines))
    assert "Nothing was promoted, so no request was scored" in run("backtest", "few.jsonl")
    text = run("backtest", "few.jsonl", "--test-from", json.loads(lines[400])["timestamp"])
    assert "would not have been served" in text and "too thin" in text
    with pytest.raises(WarmrankError, match="leaves nothing to test on"):
        run("backtest", "few.jsonl", "--test-from", "2100-01-01")


def test_backtest_on_ranklens_ranks_better_than_the_published_figure(shared_data):
    run(
        "backtest",
        shared_data / "ranklens" / "events.jsonl.gz",
        "--test-from",
        1636994605000,
        "--scores",
        "s.parquet",
    )
    scores = pq.read_table("s.parquet")
    requests = scores["request_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    assert len(scores) == 1971 * 24
    assert ndcg(scores["label"].to_numpy(), scores["score"].to_numpy(), requests) >= 0.598
