"""The roles as docker-compose.yml runs them, on the test broker and a real Redis."""

import os
import signal
import subprocess
from types import SimpleNamespace

import pytest
import redis

from serving.access import Access
from tests import services
from tests.system.deployment import (
    COMPOSE,
    ROOT,
    SAMPLE_EVENTS,
    SAMPLE_EXAMPLES,
    SAMPLE_POSITIVES,
    Deployment,
    on_services,
)
from tests.system.traffic import day
from warmrank_core.events.contract import MAX_EVENT_BYTES
from warmrank_core.load_settings import load_settings

CONFIG = ROOT / "docker" / "warmrank.toml"
ROLES = ("ingest", "trainer", "serving")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    curl = services.program("curl")
    with services.mock_broker() as (address, broker), services.redis() as store:
        kafka = on_services(services.fresh_kafka_settings(address), store)
        with Deployment(
            tmp_path_factory.mktemp("compose"), config=CONFIG, serving__host=services.HOST, **kafka
        ) as site:
            # Only the addresses and the data folder differ from the file.
            roles = {
                role: site.spawn(COMPOSE[role]["command"], COMPOSE[role]["environment"] | site.environ)
                for role in ROLES
            }
            services.wait_for(site.is_ready, 240)
            command = [curl, "-s", "--data-binary", "@examples/events.jsonl", f"{site.url}/v1/events"]
            receipt = subprocess.check_output(command, cwd=ROOT, env={}, text=True)
            roles["trainer"].wait_for_log("version 1 promoted")
            site.wait_for_version(1)
            yield SimpleNamespace(site=site, broker=broker, redis=store, receipt=receipt)
            for role in roles.values():
                role.process.terminate()
            services.wait_for(
                lambda: not any(role.pids() for role in roles.values()), what="the roles to stop"
            )
            assert not any("Traceback" in role.log for role in roles.values())


def score(site):
    return site.rank(user_id="u553", items=["app1"])["items"][0]["score"]


def test_one_curl_of_the_shipped_file_gives_a_promotion(stack):
    assert stack.receipt == f'{{"accepted":{SAMPLE_EVENTS},"refused":[]}}'
    status = stack.site.status()
    assert (status["examples"], status["positives"]) == (SAMPLE_EXAMPLES, SAMPLE_POSITIVES)
    assert status["live_version"] == 1


def test_the_health_checks_pass_and_the_files_own_address_is_allowed(stack):
    for role in ROLES:
        _, *command = COMPOSE[role]["healthcheck"]["test"]
        command = [word.replace(":8080", f":{stack.site.port}") for word in command]
        subprocess.run(command, cwd=stack.site.folder, env=stack.site.environ, check=True)
    Access(load_settings(CONFIG, COMPOSE["serving"]["environment"]).serving)


def test_ranking_goes_on_without_redis_and_a_wiped_one_refills_itself(stack):
    site = stack.site

    def keys():
        with redis.Redis.from_url(stack.redis.url, protocol=2) as client:
            return set(client.keys("warmrank:value:*"))

    before, personal = keys(), score(site)
    assert len(before) > 500
    stack.redis.stop()
    ranking = site.rank(user_id="u553")
    assert (ranking["version"], ranking["degraded"], len(ranking["items"])) == (1, ["profiles"], 3)
    assert score(site) != pytest.approx(personal, rel=0.01)
    assert "Redis is unavailable" in site.run("status", "--check", exits=1)

    stack.redis.start()
    services.wait_for(lambda: keys() == before, what="the profiles")
    site.wait_for_status(
        lambda status: not status["problems"] and "degraded" not in site.rank(user_id="u553")
    )
    assert score(site) == pytest.approx(personal, rel=0.01)


def test_ranking_goes_on_without_kafka_and_its_queries_are_logged_later(stack):
    site, events = stack.site, day(1, requests=20)
    os.kill(stack.broker.pid, signal.SIGSTOP)
    try:
        site.rank(request_id="day1-r0", log=True)
        refused = site.http.post("/v1/events", json=events)
        assert refused.status_code == 503 and "Kafka at" in refused.json()["error"]
        site.wait_for_status(lambda _: site.rank().get("degraded") == ["log"])
        assert site.rank()["version"] == 1
    finally:
        os.kill(stack.broker.pid, signal.SIGCONT)
    site.wait_for_status(lambda status: not status["problems"] and "degraded" not in site.rank())
    site.send(events)
    assert site.wait_for_examples(SAMPLE_EXAMPLES + 100)["examples"] == SAMPLE_EXAMPLES + 100
    assert {it["version"] for it in site.examples() if it["request_id"] == "day1-r0"} == {1}


def test_an_event_of_the_largest_size_fits_through_kafka(stack):
    noise = os.urandom((MAX_EVENT_BYTES - 100) // 2).hex()
    stack.site.send([{"event": "user", "user_id": "verbose", "features": {"note": noise}}])
