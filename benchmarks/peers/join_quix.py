"""The same join in Quix Streams: each request's events in a tumbling window, then a Parquet row an item.

Its job is easier: the topic is keyed by request, no request straddles a window, and there is no changelog.
"""

import json
import os
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from quixstreams import Application
from quixstreams.models.topics import TopicAdmin, TopicConfig
from quixstreams.sinks import BatchingSink

address, topic, group, home = sys.argv[1:]
WINDOW_MS, PARTITIONS = 600_000, 4
totals = {"examples": 0, "positives": 0}
# The mock broker does not answer this administrative call.
TopicAdmin.inspect_topics = lambda _, topic_names, timeout=None: {
    name: TopicConfig(PARTITIONS, 1, {"retention.ms": "-1", "retention.bytes": "-1"}) for name in topic_names
}


def label(window: dict) -> tuple | None:
    query, items, acted = {}, [], set()
    for event in window["value"]:
        if event["event"] == "query":
            query = event
        elif event["event"] == "impression":
            items = event["items"]
        elif event["event"] == "action":
            acted.add(event["item_id"])
    return (
        (query["request_id"], query["user_id"], query["features"], items, [item in acted for item in items])
        if items
        else None
    )


class ParquetSink(BatchingSink):
    def write(self, batch) -> None:
        requests, users, features, items, labels = map(
            pa.array, zip(*(item.value for item in batch), strict=True)
        )
        owners = items.value_parent_indices()
        columns = [
            requests.take(owners),
            users.take(owners),
            features.take(owners),
            items.flatten(),
            labels.flatten(),
        ]
        with Path(home, f"{time.time_ns()}.parquet").open("wb") as file:
            pq.write_table(pa.table(columns, ["request_id", "user_id", "features", "item_id", "label"]), file)
            file.flush()
            os.fsync(file.fileno())
        totals["examples"] += len(owners)
        totals["positives"] += labels.flatten().true_count
        totals["cpu_s"] = time.process_time() - started


app = Application(
    address,
    consumer_group=group,
    auto_offset_reset="earliest",
    state_dir=f"{home}/state",
    loglevel="ERROR",
    use_changelog_topics=False,
    auto_create_topics=False,
)
frame = app.dataframe(app.topic(topic, timestamp_extractor=lambda value, *_: value["timestamp"]))
windows = frame.tumbling_window(WINDOW_MS).reduce(
    lambda events, event: [*events, event], lambda event: [event]
)
windows.final(closing_strategy="partition").apply(label).filter(bool).sink(ParquetSink())
started = time.process_time()
app.run(timeout=8)
print(json.dumps(totals))
