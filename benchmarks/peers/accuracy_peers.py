"""LightGBM and Vowpal Wabbit, each tuned on the last fifth of the training rows, then fitted on all."""

import json
import sys
from itertools import product

import lightgbm
import numpy as np
import pandas as pd
import vowpalwabbit
from sklearn.metrics import log_loss

_NOT_FEATURES = ["label", "position", "version", "baseline_score"]


def boosted(
    name: str, seed: int, features: pd.DataFrame, labels: np.ndarray, is_test: np.ndarray, requests=None
):
    ranks = "LambdaMART" in name

    def dataset(rows: np.ndarray) -> lightgbm.Dataset:
        groups = pd.Series(requests[rows]).groupby(requests[rows], sort=False).size() if ranks else None
        return lightgbm.Dataset(features.iloc[rows], labels[rows], group=groups)

    train = np.flatnonzero(~is_test)
    cut = len(train) * 4 // 5
    base = {"objective": "lambdarank" if ranks else "binary", "eval_at": [10], "seed": seed, "verbose": -1}
    base |= {
        "learning_rate": 0.05,
        "feature_fraction": 0.7,
        "min_data_in_leaf": 50 if requests is not None else 10,
    }
    trials = []
    for leaves in (15, 47):
        stopping = [lightgbm.early_stopping(50, verbose=False)]
        model = lightgbm.train(
            base | {"num_leaves": leaves},
            dataset(train[:cut]),
            2000,
            [dataset(train[cut:])],
            callbacks=stopping,
        )
        (score,) = model.best_score["valid_0"].values()
        trials.append((-score if ranks else score, leaves, model.best_iteration))
    _, leaves, rounds = min(trials)
    return lightgbm.train(base | {"num_leaves": leaves}, dataset(train), rounds).predict(features[is_test])


def wabbit(
    seed: int, lines: list[str], labels: np.ndarray, is_test: np.ndarray, options: list[str], passes: int
):
    def fit_and_score(option: str, fitted: np.ndarray, scored: np.ndarray) -> np.ndarray:
        model = vowpalwabbit.Workspace(
            f"--quiet --loss_function logistic --link logistic -b 24 --random_seed {seed} {option}"
        )
        random = np.random.default_rng(seed)
        for _ in range(passes):
            for row in fitted if passes == 1 else random.permutation(fitted):
                model.learn(f"{2 * labels[row] - 1} {lines[row]}")
        return np.array([model.predict(lines[row]) for row in scored])

    train = np.flatnonzero(~is_test)
    fitted, checked = np.split(train, [len(train) * 4 // 5])
    best = min(options, key=lambda option: log_loss(labels[checked], fit_and_score(option, fitted, checked)))
    return fit_and_score(best, train, np.flatnonzero(is_test))


def bucket_tokens(features: pd.DataFrame, is_test: np.ndarray, buckets: int) -> pd.Series:
    """Numbers by their quantile; or by value, where they have few."""
    tokens = []
    for number, (_, column) in enumerate(features.items()):
        if column.dtype == "category":
            column = column.cat.codes
        elif column.nunique() > 150:
            edges = np.unique(np.nanquantile(column[~is_test], np.linspace(0, 1, buckets)))
            column = pd.Series(np.searchsorted(edges, column), column.index)
        tokens.append(f"f{number}=" + column.fillna(-1).astype(str))
    return tokens[0].str.cat(tokens[1:], sep=" ")


def ranklens(name: str, seed: int, path: str, test_from_ms: str) -> pd.DataFrame:
    table = pd.read_parquet(path).sort_values(["timestamp", "request_id"], kind="stable", ignore_index=True)
    is_test = (table["timestamp"] >= pd.Timestamp(int(test_from_ms), unit="ms", tz="UTC")).to_numpy()
    codes, documents = pd.factorize(table["item_features"].fillna("{}"))
    items = pd.DataFrame(map(json.loads, documents))
    features = table.select_dtypes("number").drop(columns=_NOT_FEATURES)
    for side in ("item", "user"):
        features[f"{side}_rate"] = (table[f"{side}_acted"] + 2) / (table[f"{side}_shown"] + 10)
    features = features.join(items.select_dtypes("number").iloc[codes].reset_index(drop=True))
    labels = table["label"].to_numpy()
    if "LightGBM" in name:
        genres = items["genres"].str.join("|").str.get_dummies().iloc[codes].reset_index(drop=True)
        scores = boosted(name, seed, features.join(genres), labels, is_test, table["request_id"].to_numpy())
    else:
        words = items[["genres", "tags", "actors"]].map(
            lambda v: " ".join(f"w{hash_of(w)}" for w in v) if isinstance(v, list) else ""
        )
        histories = table["history"].map(
            lambda ids: " ".join(f"h{item}" for item in ([] if ids is None else ids))
        )
        lines = "|n " + bucket_tokens(features, is_test, 16) + " |i i" + table["item_id"] + " |h " + histories
        lines += " |w " + words.agg(" ".join, axis=1).to_numpy()[codes]
        options = [f"-l {rate} {crosses}" for rate, crosses in product((0.1, 0.3), ("", "-q hi"))]
        scores = wabbit(seed, lines.tolist(), labels, is_test, options, passes=1)
    return table[is_test][["request_id", "label"]].assign(score=scores)


def adult(name: str, seed: int, train: str, test: str) -> pd.DataFrame:
    parts = [pd.read_csv(path, skipinitialspace=True) for path in (train, test)]
    table, is_test = pd.concat(parts, ignore_index=True), np.repeat([False, True], list(map(len, parts)))
    labels = (table.pop("income") == ">50K").to_numpy().astype(int)
    features = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    if "LightGBM" in name:
        scores = boosted(name, seed, features, labels, is_test)
    else:
        options = [f"-l {rate} {crosses}" for rate, crosses in product((0.5, 2), ("", "-q nn"))]
        scores = wabbit(
            seed, ("|n " + bucket_tokens(features, is_test, 32)).tolist(), labels, is_test, options, passes=3
        )
    return pd.DataFrame({"label": labels[is_test], "score": scores})


def hash_of(word: str) -> str:
    return word.encode().hex()


if __name__ == "__main__":
    data, name, seed, out, *files = sys.argv[1:]
    {"ranklens": ranklens, "adult": adult}[data](name, int(seed), *files).to_parquet(out)
    print("{}")
