"""The contract of `Log`, on SQLite and on Kafka, and what only one of them has to do."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import confluent_kafka
import pytest
from msgspec.structs import replace

from tests import services
from warmrank_core.clock import now_us
from warmrank_core.errors import UnavailableError
from warmrank_core.settings import KafkaSettings, KafkaSource, Settings
from warmrank_core.storage.backends import open_log
from warmrank_core.storage.kafka_log import KafkaLog
from warmrank_core.storage.seams import Poll


@pytest.fixture(params=["sqlite", "kafka"])
def settings(request, tmp_path):
    kafka = request.getfixturevalue("kafka_settings") if request.param == "kafka" else KafkaSettings()
    return Settings(home=str(tmp_path), kafka=kafka)


def numbered(start, stop):
    return [b"%06d" % number for number in range(start, stop)]


def values_of(*polls):
    return sorted(value for poll in polls for messages in poll.messages for value in messages.values)


def catch_up(reader, max_messages=10_000):
    """Polls until the reader vouches for everything that was in the log at the start."""
    started_us, polls = now_us(), []

    def caught_up():
        polls.append(reader.poll(max_messages, 0.2))
        return (polls[-1].read_until_us or 0) >= started_us

    services.wait_for(caught_up)
    return polls


def produce(kafka, topic, values, codec="none", **options):
    """Writes as a team's own producer would, through librdkafka."""
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": kafka.bootstrap_servers, "compression.type": codec}
    )
    for value in values:
        producer.produce(topic, value, **options)
    assert producer.flush(30) == 0


def test_what_threads_append_is_read_once_with_its_topic_and_arrival(settings):
    with closing(open_log(settings)) as log, closing(log.reader()) as reader:
        assert values_of(*catch_up(reader)) == []
        before_us = now_us() - 1000
        largest = os.urandom(1_000_000)
        batches = [[], [largest], *(numbered(start, start + 500) for start in range(0, 4000, 500))]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(log.append, batches))
        after_us = now_us()
        polls = catch_up(reader)
    assert values_of(*polls) == sorted([largest, *numbered(0, 4000)])
    for messages in (messages for poll in polls for messages in poll.messages):
        assert messages.topic == settings.kafka.topic
        assert len(messages.arrived_us) == len(messages.values)
        assert before_us <= min(messages.arrived_us) <= max(messages.arrived_us) <= after_us
    assert polls[-1].lag == 0


def test_a_backlog_shows_as_lag_and_a_commit_covers_only_what_was_returned(settings):
    with closing(open_log(settings)) as log:
        for start in range(0, 1000, 100):
            log.append(numbered(start, start + 100))
        appended_us = now_us()
        with closing(log.reader()) as reader:
            first = services.wait_for(lambda: (poll := reader.poll(100, 30)).messages and poll)
            assert (len(values_of(first)), first.lag) == (100, 900)
            assert (first.read_until_us or 0) < appended_us
            reader.commit()
            assert values_of(reader.poll(100, 30))
        with closing(log.reader()) as reader:
            assert values_of(first, *catch_up(reader)) == numbered(0, 1000)


def test_the_log_is_never_vouched_for_past_a_message_still_to_come(settings):
    appended, stop = [], threading.Event()
    with closing(open_log(settings)) as log, closing(log.reader()) as reader, ThreadPoolExecutor() as pool:
        catch_up(reader)

        def write():
            while not stop.wait(0.002):
                log.append([value := b"%d" % len(appended)])
                appended.append((now_us(), value))

        writing = pool.submit(write)
        try:
            seen, vouched = set(), set()
            while len(vouched) < 8 and not writing.done():
                poll = reader.poll(20, 0.05)
                seen.update(values_of(poll))
                due = {value for time_us, value in list(appended) if time_us < (poll.read_until_us or 0)}
                assert due <= seen
                vouched.add(len(due))
        finally:
            stop.set()
        writing.result()


def test_the_embedded_log_gives_its_space_back(tmp_path):
    with closing(open_log(Settings(home=str(tmp_path)))) as log, closing(log.reader()) as reader:
        for _ in range(8):
            log.append([bytes(1000)] * 1000)
        assert len(values_of(*catch_up(reader))) == 8000
        reader.commit()
        log.append([b"after"])
        assert values_of(*catch_up(reader)) == [b"after"]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.sqlite*")) < 100_000


def test_sources_are_read_in_any_compression_past_tombstones_and_idle_topics(kafka_settings):
    theirs, idle = f"{kafka_settings.topic}-clicks", f"{kafka_settings.topic}-idle"
    codecs = ["gzip", "lz4", "none", "snappy", "zstd"]
    for codec in codecs:
        produce(
            kafka_settings, theirs, [codec.encode() * 200, None], codec, key=b"k", timestamp=1_700_000_000_123
        )
    produce(kafka_settings, theirs, [b"~ from a clock that runs ahead"], timestamp=2**62)
    settings = replace(kafka_settings, sources=(KafkaSource(topic=theirs), KafkaSource(topic=idle)))
    with closing(KafkaLog(settings)) as log, closing(log.reader()) as reader:
        batches = [messages for poll in catch_up(reader) for messages in poll.messages]
    assert {messages.topic for messages in batches} == {theirs}
    *dated, ahead = sorted(pair for m in batches for pair in zip(m.values, m.arrived_us, strict=True))
    assert dated == [(codec.encode() * 200, 1_700_000_000_123_000) for codec in codecs]
    assert ahead[1] <= now_us()


def test_latest_skips_history_once_and_nothing_after_a_restart(kafka_settings):
    theirs = f"{kafka_settings.topic}-clicks"
    produce(kafka_settings, theirs, [b"history"])
    with closing(
        KafkaLog(replace(kafka_settings, sources=(KafkaSource(topic=theirs, start="latest"),)))
    ) as log:
        with closing(log.reader()) as reader:
            assert values_of(*catch_up(reader)) == []
        produce(kafka_settings, theirs, [b"while down"])
        with closing(log.reader()) as reader:
            assert values_of(*catch_up(reader)) == [b"while down"]


def test_offsets_that_kafka_deleted_are_reported_and_reading_goes_on():
    with services.mock_kafka() as address:
        kafka = services.fresh_kafka_settings(address)
        with closing(KafkaLog(kafka)) as log, closing(log.reader()) as reader:
            catch_up(reader)
            # Twice what the mock broker keeps.
            produce(kafka, kafka.topic, [bytes(100_000)] * 100, partition=0)
            polls = catch_up(reader)
    lost = 100 - len(values_of(*polls))
    assert 0 < lost < 100
    assert [gap for poll in polls for gap in poll.gaps] == [
        f"Kafka deleted {lost} messages of topic {kafka.topic} partition 0 (offsets 0 to {lost - 1}) "
        "before they were read"
    ]


def test_a_batch_that_cannot_be_read_is_an_error_and_neither_skipped_nor_a_cause_of_repeats(
    kafka_settings, monkeypatch
):
    produce(kafka_settings, kafka_settings.topic, [b"before"], partition=0)
    produce(kafka_settings, kafka_settings.topic, [b"packed" * 100], "zstd", partition=0)
    seen = []
    with closing(KafkaLog(kafka_settings)) as log, closing(log.reader()) as reader:
        with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="zstd"):
            patch.setattr("kafka.codec.has_zstd", lambda: False)
            for _ in range(20):
                seen += values_of(reader.poll(10, 1))
                reader.commit()
        assert seen + values_of(*catch_up(reader)) == [b"before", b"packed" * 100]


@services.patient_group_leader()
def test_members_that_join_and_leave_lose_nothing_and_an_idle_one_is_caught_up(kafka_settings):
    """Five members on the mock broker's four partitions leave one with none."""
    seen, vouched_us = set(), {}
    leave = [threading.Event() for _ in range(5)]

    def member(number):
        with closing(log.reader()) as reader:
            while not leave[number].wait(0.05):
                # The mock broker refuses a member whose sync comes after the leader's.
                with suppress(UnavailableError):
                    poll = reader.poll(50, 0.05)
                    seen.update(values_of(poll))
                    vouched_us[number] = poll.read_until_us or 0
                    reader.commit()

    def append_and_wait(start, numbers):
        for first in range(start, start + 400, 50):
            log.append(numbered(first, first + 50))
        appended_us = now_us()
        services.wait_for(lambda: all(vouched_us.get(number, 0) > appended_us for number in numbers), 120)
        services.wait_for(lambda: seen == set(numbered(0, start + 400)))

    with closing(KafkaLog(kafka_settings)) as log, ThreadPoolExecutor(5) as pool:
        try:
            members = [pool.submit(member, number) for number in range(5)]
            append_and_wait(0, range(5))
            for event in leave[1:]:
                event.set()
            append_and_wait(400, [0])
        finally:
            for event in leave:
                event.set()
        for each in members:
            each.result()


@services.patient_group_leader()
def test_the_log_is_not_vouched_for_until_other_members_have_committed_their_share(kafka_settings):
    def poll(reader):
        # The mock broker refuses a member whose sync comes after the leader's.
        with suppress(UnavailableError):
            return reader.poll(1000, 0.1)

    def in_turn():
        return [it or Poll() for it in pool.map(poll, (mine, theirs))]

    with (
        closing(KafkaLog(kafka_settings)) as log,
        closing(log.reader()) as mine,
        closing(log.reader()) as theirs,
        ThreadPoolExecutor(2) as pool,
    ):
        services.wait_for(lambda: all(it.read_until_us for it in in_turn()), 120)
        for partition in range(4):
            produce(kafka_settings, kafka_settings.topic, [b"%d" % partition], partition=partition)
        produced_us, polls = now_us(), []
        services.wait_for(lambda: polls.extend(in_turn()) or len(values_of(*polls)) == 4)
        mine.commit()
        assert all((mine.poll(1000, 0.1).read_until_us or 0) < produced_us for _ in range(5))
        theirs.commit()
        services.wait_for(lambda: (mine.poll(1000, 0.1).read_until_us or 0) > produced_us)


@pytest.mark.parametrize("api_version", [None, services.MOCK_API_VERSION])
def test_without_a_broker_opening_works_and_use_is_unavailable(free_port, api_version):
    address = f"127.0.0.1:{free_port()}"
    threads = set(threading.enumerate())
    log = KafkaLog(services.fresh_kafka_settings(address, api_version))
    with closing(log), closing(log.reader()) as reader, ThreadPoolExecutor() as pool:
        for attempt in [pool.submit(log.append, [b"x"]), pool.submit(reader.poll, 10, 0)]:
            with pytest.raises(UnavailableError, match=address):
                attempt.result()
    services.wait_for(lambda: set(threading.enumerate()) <= threads, 10, "the clients' threads to end")


def test_a_broker_that_dies_is_unavailable_rather_than_quiet():
    with ExitStack() as broker:
        log = KafkaLog(services.fresh_kafka_settings(broker.enter_context(services.mock_kafka())))
        with closing(log), closing(log.reader()) as reader, ThreadPoolExecutor() as pool:
            log.append([b"x"])
            catch_up(reader)
            broker.close()
            appending = pool.submit(log.append, [b"y"])
            for call in (lambda: reader.poll(10, 0.1), reader.commit, appending.result):
                with pytest.raises(UnavailableError, match="Kafka"):
                    call()
