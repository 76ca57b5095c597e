import json

import numpy as np

from tests.ingest.reference import assert_right
from tests.pipeline import DAY, HOUR, Pipeline, action, checkout, impression, item, query, user
from warmrank_core.examples.manifest import INBOX, TAPES


def hour_of_traffic(hour):
    """Users and items are new every hour, so nothing stays flat by luck."""
    time, events = hour * HOUR, []
    for n in range(10):
        request, who, items = f"r{hour}-{n}", f"u{hour}-{n}", ["evergreen", f"i{hour}-{n}"]
        events += [
            query(request, time + n, user_id=who if n else "regular"),
            impression(request, time + n + 1, items),
        ]
        events += [action(request, time + n + 2, items[1])] * 2 + [checkout(who, time + n + 3, items[1])]
    return events


def held_in_memory(root):
    """The entries of every container and array that can be reached through ingest's own objects."""
    entries, waiting, visited = 0, [root], set()
    while waiting:
        held = waiting.pop()
        if id(held) in visited:
            continue
        visited.add(id(held))
        if isinstance(held, np.ndarray):
            entries += held.size
        elif isinstance(held, dict | list | set | tuple):
            entries += len(held)
            waiting += held.values() if isinstance(held, dict) else held
        elif type(held).__module__.startswith(("ingest", "warmrank_core.features")):
            waiting += getattr(held, "__dict__", {}).values()
    return entries


class NoStore:
    get = put = delete = staticmethod(lambda argument: None)


def test_files_disk_and_memory_stay_flat_and_what_is_kept_reads_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("ingest.tape_writer._SETTLED_PART_BYTES", 8000)
    monkeypatch.setattr("ingest.tape_writer._SNAPSHOT_SLACK_ROWS", 100)
    pipeline, sizes = Pipeline(tmp_path, retention={"days": 1}, profiles={"idle_days": 1}), []
    pipeline.land([item("evergreen", price=3), user("regular", tier="gold")])
    for hour in range(240):
        pipeline.land(hour_of_traffic(hour), hour * HOUR + 30).step()
        pipeline.joiner.publish(NoStore)
        paths = [
            tmp_path / file.name
            for folder in (TAPES, INBOX, "manifests")
            for file in pipeline.files.list(folder)
        ]
        sizes.append(
            (len(paths), sum(path.stat().st_size for path in paths), held_in_memory(pipeline.joiner))
        )
    early, late = np.max(sizes[60:120], axis=0), np.max(sizes[180:], axis=0)
    assert (late < 1.15 * early).all(), (early, late)

    labels = pipeline.drain(240 * HOUR).labels()
    assert 23 * 20 <= len(labels) <= 26 * 20
    assert all(label == (item_id != "evergreen") for (_, item_id), label in labels.items())
    pipeline.restart()
    example = pipeline.order("rebuild").drain().examples()["r239-0", "evergreen"]
    assert pipeline.labels() == labels
    assert [json.loads(example[f"{whose}_features"]) for whose in ("item", "user")] == [
        {"price": 3},
        {"tier": "gold"},
    ]


def test_profiles_survive_their_snapshots_and_a_restart(pipeline, monkeypatch):
    monkeypatch.setattr("ingest.tape_writer._SNAPSHOT_SLACK_ROWS", 0)
    events = []
    for n in range(20):
        time = 100 * n
        new = [
            item("a", time, price=n),
            impression(f"r{n}", time + 9, "ab", user_id="u"),
            action(f"r{n}", time + 10, "a"),
        ]
        pipeline.land(new, time + 20).step()
        pipeline.restart()
        events += new
    assert_right(pipeline.drain(DAY).examples(), events)
    assert all(pipeline.manifest.tapes[name].start for name in ("items", "item_counts", "users"))


def test_idle_and_long_withdrawn_items_expire_but_the_catalogue_stays(pipeline):
    pipeline.land(
        [item("listed", price=1), item("withdrawn", 0, available=False), impression("r", 0, ["idle"])]
    )
    pipeline.drain(DAY).restart()
    pipeline.land([impression("s", 100 * DAY, ["active"])]).drain(101 * DAY)
    assert sorted(pipeline.read("items")["item_id"].to_pylist()) == ["active", "listed"]


def test_the_items_tape_has_each_items_current_fields(pipeline):
    pipeline.land([item("a", price=1, size="S"), item("a", 5, price=2, size=None), impression("r", 0, "b")])
    rows = pipeline.drain(DAY).read("items").to_pylist()
    assert {row["item_id"]: row["fields"] for row in rows} == {"a": '{"price":2}', "b": None}


def test_an_impression_outlasts_retention_until_it_is_labelled(pipeline):
    pipeline.land([impression("r", 0, "a")], 10).step()
    pipeline.joiner.step(pipeline.manifest.committed_us + 99 * DAY * 10**6, pipeline.manifest.committed_us)
    assert pipeline.drain(DAY).labels() == {("r", "a"): 0}


def test_replaced_files_go_after_the_grace_even_if_nothing_more_happens(pipeline):
    pipeline.land([impression("r", 0, "a")]).drain(DAY).order("rebuild").drain().restart()
    before = len(pipeline.files.list(TAPES))
    pipeline.step(DAY + 1)
    assert len(pipeline.files.list(TAPES)) == before
    pipeline.step(DAY + 601)
    in_use = {part.name for tape in pipeline.manifest.tapes.values() for part in tape.parts}
    assert {file.name for file in pipeline.files.list(TAPES)} == in_use
