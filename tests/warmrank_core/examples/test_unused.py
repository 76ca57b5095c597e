from unittest.mock import Mock

from tests.pipeline import DAY, Pipeline, action, impression, query
from warmrank_core.examples.reader import open_tapes
from warmrank_core.examples.unused import unused_events


def test_unused_events_are_listed_newest_first_with_a_limit_for_each_cause(tmp_path):
    events = [impression("r", 0, "a"), impression("r", 1, "a"), query("unshown", 2), action("r", 3, "other")]
    pipeline = Pipeline(tmp_path).land([*events, action("r", 700, "a"), b"junk"], DAY).drain(2 * DAY)
    causes = ["refused", "outside_window", "unmatched", "unmatched", "duplicate"]
    assert [event["cause"] for event in pipeline.unused()] == causes
    assert len(pipeline.unused(limit=1)) == 4
    assert pipeline.unused("unmatched", 1) == [
        {
            "cause": "unmatched",
            "event": "action",
            "timestamp": "2023-11-14T22:13:23Z",
            "request_id": "r",
            "item_id": "other",
            "action": "click",
        }
    ]


def test_the_latest_refusals_are_found_without_reading_the_rest(tmp_path):
    pipeline = Pipeline(tmp_path).land([b"first", b"second", b"third"])
    for n in range(1, 6):
        pipeline.land([query(f"r{n}", 10 * n)], 10 * n + 5).step()
    tapes = open_tapes(pipeline.files)
    tapes.reader.block = Mock(wraps=tapes.reader.block)
    assert [event["text"] for event in unused_events(tapes, "refused", 2)] == ["third", "second"]
    assert tapes.reader.block.call_count == 2
