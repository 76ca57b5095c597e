import json
from contextlib import closing

import pytest

from serving.intake import MAX_EVENTS_A_CALL, take_events
from warmrank_core.errors import WarmrankError
from warmrank_core.events.contract import MAX_EVENT_BYTES
from warmrank_core.storage.sqlite_log import SqliteLog

GOOD = b'{"event":"user","user_id":123456789012345678901234567890}'
FORMS = {
    "array": lambda events: b"[\n" + b",\n".join(events) + b"]",
    "lines": b"\n".join,
    "windows lines": lambda events: b"\xef\xbb\xbf" + b"\r\n\r\n".join(events) + b"\r\n",
}


@pytest.fixture
def log(tmp_path):
    with closing(SqliteLog(tmp_path / "log.sqlite", "events")) as log:
        yield log


def logged(log):
    with closing(log.reader()) as reader:
        return [value for messages in reader.poll(100, 0).messages for value in messages.values]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"event":"action","request_id":"r"}', "needs item_id"),
        (b'{"event":"user","user_id":"u","timestamp":"yesterday"}', "yesterday"),
        (b"17", "Expected `object`"),
        (b'{"event":"user","user_id":"\xff"}', "UTF-8"),
        (b'{"event":"user","user_id":"half an emoji \\ud83d"}', "UTF-8"),
        (b'{"event":"user","user_id":"u","note":"' + b"x" * MAX_EVENT_BYTES + b'"}', "the limit is"),
    ],
    ids=["no id", "time", "number", "latin-1", "surrogate", "large"],
)
def test_a_bad_event_gets_a_reason_and_its_neighbours_are_kept(log, form, bad, cause):
    receipt = take_events(FORMS[form]([GOOD, bad, GOOD]), log, as_lines=False)
    (refusal,) = receipt.refused
    assert (receipt.accepted, refusal.index) == (2, 1) and cause in refusal.reason
    first, *_, last = logged(log)
    assert json.loads(first) == json.loads(last) == json.loads(GOOD)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("in_array", [False, True])
def test_nan_as_python_writes_it_is_taken(log, indent, in_array):
    event = {"event": "user", "user_id": "u", "features": {"age": float("nan")}}
    receipt = take_events(json.dumps([event] if in_array else event, indent=indent).encode(), log, False)
    assert (receipt.accepted, receipt.refused) == (1, [])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b" \n", "empty"),
        (b"[" + GOOD, "is not one"),
        (b"[" + b"1," * MAX_EVENTS_A_CALL + b"1]", "the limit is"),
    ],
    ids=["empty", "cut off", "too many"],
)
def test_a_body_that_is_refused_whole_leaves_nothing_in_the_log(log, body, cause):
    with pytest.raises(WarmrankError, match=cause):
        take_events(body, log, as_lines=False)
    assert logged(log) == []
