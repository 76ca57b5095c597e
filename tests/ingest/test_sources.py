import json

import pytest

from ingest.sources import translate
from warmrank_core.settings import KafkaSource

TILES = {"tiles": [{"sku": "a", "rank": 4}, {"sku": "b"}]}


@pytest.mark.parametrize(
    ("message", "rename", "event"),
    [
        (
            {"a": {"b": 1}, "request_id": "r"},
            {"a.b": "features.x"},
            {"request_id": "r", "features": {"x": 1}},
        ),
        ({"a": 1}, {"a.b": "user_id", "c": "item_id"}, {}),
        (TILES, {"tiles.sku": "items"}, {"items": ["a", "b"]}),
        (
            TILES,
            {"tiles.sku": "items.item_id", "tiles.rank": "items.position"},
            {"items": [{"item_id": "a", "position": 4}, {"item_id": "b"}]},
        ),
        ({"user": {"id": 1}, "version": 2, "type": {}}, {"user.id": "user_id"}, {"user_id": 1}),
        ({"action": {"sku": "a"}}, {"action.sku": "item_id"}, {"item_id": "a"}),
        ({"price": float("nan")}, {"price": "features.price"}, {"features": {"price": None}}),
        ({"event": "ranking", "id": "r"}, {}, {"event": "ranking", "id": "r"}),
    ],
)
def test_a_message_is_put_in_the_contracts_names(message, rename, event):
    assert json.loads(translate(json.dumps(message).encode(), KafkaSource(topic="t", rename=rename))) == event


def test_a_time_format_is_applied_and_a_misfit_is_refused():
    source = KafkaSource(topic="t", time_format="%d/%m/%Y")
    assert json.loads(translate(b'{"timestamp":"02/01/2027"}', source)) == {"timestamp": 1798848000 * 10**6}
    assert "does not fit" in translate(b'{"timestamp":"soon"}', source).args[0]
