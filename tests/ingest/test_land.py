import json
import re
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest.mock import Mock

import confluent_kafka
import msgspec
import pytest
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from msgspec.structs import replace

from ingest.land import Lander
from tests import services
from tests.ingest.reference import assert_right
from tests.ingest.traffic import shopping
from tests.pipeline import START_US, impression
from warmrank_core.clock import DAY_US, now_us
from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.examples.manifest import INBOX
from warmrank_core.settings import KafkaSettings, KafkaSource
from warmrank_core.storage.backends import open_log
from warmrank_core.storage.seams import Poll


@pytest.fixture(params=["sqlite", "kafka"])
def kafka(request):
    return request.getfixturevalue("kafka_settings") if request.param == "kafka" else KafkaSettings()


@contextmanager
def landing(pipeline, kafka):
    with closing(open_log(replace(pipeline.settings, kafka=kafka))) as log, closing(log.reader()) as reader:
        yield log, reader, Lander(reader, pipeline.parts, kafka)


def catch_up(lander):
    started_us = now_us()
    services.wait_for(lambda: (lander.step().read_until_us or 0) >= started_us)


def drained(pipeline):
    return pipeline.drain((now_us() + DAY_US - START_US) / 1e6)


def encoded(events):
    return [json.dumps(event).encode() for event in events]


def produce(kafka, topic, keys_and_values, partitioner="consistent_random"):
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": kafka.bootstrap_servers, "partitioner": partitioner}
    )
    for key, value in keys_and_values:
        producer.produce(topic, value, key)
    assert producer.flush(30) == 0


def test_bad_events_get_a_reason_and_a_crash_before_the_commit_gives_only_duplicates(pipeline, kafka):
    events, bad = shopping(1, requests=20), [b"\xff", b'{"event":"impression","items":["a"]}']
    with landing(pipeline, kafka) as (log, reader, lander):
        log.append([bad[0], *encoded(events), bad[1]])
        reader.commit = Mock(side_effect=KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            services.wait_for(lambda: not lander.step())
    with landing(pipeline, kafka) as (_, _, lander):
        catch_up(lander)
    assert_right(drained(pipeline).examples(), events)
    assert pipeline.manifest.ledger.received > len(events) + len(bad)
    reasons = {event["reason"].partition(":")[0] for event in pipeline.unused("refused")}
    assert reasons == {"not a JSON event in UTF-8", "an impression needs request_id"}


def test_a_teams_own_topics_give_the_same_labels_however_they_are_keyed(pipeline, kafka_settings, caplog):
    """The sources are those of docs/kafka.md, and one each for queries, for Avro and for nothing."""
    page = (Path(__file__).parents[2] / "docs" / "kafka.md").read_text()
    documented = tomllib.loads(re.search(r"```toml\n(\[\[kafka.sources.*?)```", page, re.S)[1])["kafka"][
        "sources"
    ]
    views, clicks = msgspec.convert(documented, list[KafkaSource])
    searches = KafkaSource(topic="searches", event="query", rename={"id": "request_id", "user.id": "user_id"})
    sources = [
        views,
        replace(clicks, start="earliest"),
        searches,
        KafkaSource(topic="avro"),
        KafkaSource(topic="empty"),
    ]
    sources = [replace(source, topic=f"{kafka_settings.topic}-{source.topic}") for source in sources]
    kafka, numbers = replace(kafka_settings, sources=tuple(sources)), range(30)

    def send(source, messages, keyed=True, **options):
        keys = [f"s{n}" if keyed else None for n in range(len(messages))]
        produce(kafka, source.topic, zip(keys, encoded(messages), strict=True), **options)

    tiles = [
        {"search": {"id": f"s{n}"}, "tile": {"sku": sku}, "ts": now_us() // 1000}
        for n in numbers
        for sku in "AB"
    ]
    send(sources[0], tiles, partitioner="murmur2_random")
    send(sources[1], [{"search": {"id": f"s{n}"}, "sku": "B"} for n in numbers if n % 3])
    send(sources[2], [{"id": f"s{n}", "user": {"id": 42}, "version": "2.1"} for n in numbers], keyed=False)
    produce(kafka, sources[3].topic, [(None, b"\x00\x00\x00\x00\x07" + bytes([n])) for n in numbers])
    with landing(pipeline, kafka) as (_, _, lander):
        catch_up(lander)

    assert {key: (row["label"], row["user_id"]) for key, row in drained(pipeline).examples().items()} == {
        (f"s{n}", sku): (int(sku == "B" and n % 3 > 0), "42") for n in numbers for sku in "AB"
    }
    assert pipeline.manifest.ledger.refused == len(numbers)
    logged = [record.getMessage() for record in caplog.records if record.name == "ingest.land"]
    assert len(logged) == 1 and "Avro" in logged[0]


def test_two_landers_in_a_group_give_the_same_examples_as_one(pipeline, kafka_settings, monkeypatch):
    events, landed = shopping(2), [set(), set()]
    assign = RoundRobinPartitionAssignor.assign

    def assign_slowly(*arguments):
        time.sleep(0.5)  # The mock broker fails a follower whose request comes after the leader's.
        return assign(*arguments)

    monkeypatch.setattr(RoundRobinPartitionAssignor, "assign", staticmethod(assign_slowly))

    def land(lander, own):
        def all_landed():
            with suppress(UnavailableError):  # as the mock broker may still refuse one
                own.update(value for messages in lander.step().messages for value in messages.values)
            return set(encoded(events)) <= landed[0] | landed[1]

        services.wait_for(all_landed)

    with (
        landing(pipeline, kafka_settings) as (_, _, first),
        landing(pipeline, kafka_settings) as (_, _, second),
        ThreadPoolExecutor() as pool,
    ):
        keyed = [(str(n), value) for n, value in enumerate(encoded(events))]
        produce(kafka_settings, kafka_settings.topic, keyed)
        list(pool.map(land, (first, second), landed))
    assert all(landed)
    assert_right(drained(pipeline).examples(), events)


def test_offsets_that_the_log_deleted_reach_the_manifest(pipeline):
    reader = Mock(poll=Mock(return_value=Poll(gaps=["offsets 0 to 9 were deleted"])))
    Lander(reader, pipeline.parts, KafkaSettings()).step()
    assert pipeline.land([impression("r", 0, "a")]).drain(9).manifest.gaps == ["offsets 0 to 9 were deleted"]
    assert not pipeline.files.list(INBOX)


def test_a_rename_that_leads_nowhere_is_refused_at_the_start(pipeline):
    kafka = KafkaSettings(sources=(KafkaSource(topic="views", rename={"device": "device"}),))
    with pytest.raises(WarmrankError, match=r'rename to "features\.device"'):
        Lander(Mock(), pipeline.parts, kafka)
