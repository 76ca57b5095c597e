"""Roles on their own, with Kafka and Redis between them."""

import os
import signal

import redis

from tests.services import HOST, free_port, wait_for
from tests.system.deployment import PATIENCE_S, SAMPLE, on_services
from tests.system.traffic import day, labels_in, labels_of, send_until_promotion


def signal_all(command, number):
    for pid in command.pids():
        os.kill(pid, number)


def is_training(status):
    return any(role.get("activity") == "training" for role in status["roles"])


def test_a_joiner_and_a_trainer_paused_past_their_leases_lose_to_their_rivals(
    site, kafka_settings, redis_server
):
    site.set(**on_services(kafka_settings, redis_server))
    first, second = day(1), day(2)
    # Small batches make the run long enough to be caught in.
    paused = [site.start("ingest"), site.start("trainer", model__batch_size=8)]
    site.up("serve")
    site.wait_for_status(lambda status: len(status["roles"]) == 3)
    site.send(first)
    site.wait_for_status(is_training)
    site.send(second[:500])
    for role in paused:
        signal_all(role, signal.SIGSTOP)
    rivals = [site.start("ingest"), site.start("trainer")]
    site.send(second[500:1000])
    rivals[1].wait_for_log("version 1 promoted")
    site.wait_for_examples(len(labels_of(first + second[:1000])))

    for role in paused:
        signal_all(role, signal.SIGCONT)
    site.send(second[1000:])
    site.wait_for_examples(40_000)
    _, later = send_until_promotion(site, first_day=3)
    site.wait_for_status(lambda status: not status["problems"] and not is_training(status))
    assert labels_in(site.examples()) == labels_of(first + second + later)
    assert [record["parent"] for record in site.call("GET", "/v1/versions")][:2] == [None, 1]


def test_a_joiner_that_cannot_reach_kafka_joins_what_the_others_land(site, kafka_settings, redis_server):
    site.set(**on_services(kafka_settings, redis_server))
    site.start("ingest", kafka__bootstrap_servers=f"{HOST}:{free_port()}").wait_for_log("landing and joining")
    site.start("ingest")
    site.up("serve")
    site.send(events := day(1, requests=50))
    site.wait_for_examples(len(labels_of(events)))
    assert labels_in(site.examples()) == labels_of(events)
    site.wait_for_status(lambda status: "landing failed" in " ".join(status["problems"]))


def test_after_a_hung_and_a_killed_training_process_the_next_run_succeeds(site):
    site.start("ingest")
    site.up("serve")
    impatient = site.start("trainer", trainer__timeout_s=1)
    (hung,) = wait_for(lambda: impatient.pids("trainer.worker"), PATIENCE_S, "a training process")
    os.kill(hung, signal.SIGSTOP)
    site.run("push", SAMPLE)
    impatient.wait_for_log("the run was ended after 1 s (trainer.timeout_s)")
    assert hung not in impatient.pids()
    assert impatient.stop() == 0

    trainer = site.start("trainer")
    site.wait_for_status(is_training)
    os.kill(*trainer.pids("trainer.worker"), signal.SIGKILL)
    trainer.wait_for_log("the training process was killed by signal 9")
    site.wait_for_version(1)
    site.wait_for_status(lambda status: not status["problems"])


def test_passwords_stay_out_of_logs_status_errors_and_records(trained_site, redis_server):
    site = trained_site
    with redis.Redis.from_url(redis_server.url, protocol=2) as client:
        client.config_set("requirepass", "right-secret")
    site.set(
        redis__url=redis_server.url.replace("//", "//:wrong-secret@"),
        # Redis is not a broker, so every attempt to sign in fails.
        kafka__bootstrap_servers=f"127.0.0.1:{redis_server.port}",
        kafka__security_protocol="SASL_PLAINTEXT",
        kafka__sasl_username="warmrank",
        kafka__sasl_password="sasl-secret",
        monitoring__log_level="debug",
    )
    roles = [site.start("ingest"), site.up("serve")]
    refused = site.http.post("/v1/events", json=day(1, requests=1))
    assert refused.status_code == 503
    roles[0].wait_for_log("landing failed")
    said = [refused.text, site.run("status"), site.run("status", "--json"), *(role.log for role in roles)]
    assert "Redis is unavailable" in said[1]
    site.set(redis__url=redis_server.url.replace("//", "//:right-secret@"))
    roles[1].kill()
    said += [site.run("train", "--from-scratch"), site.run("versions", "--json")]
    assert len(list((site.home / "decisions").iterdir())) == 2
    assert "-secret" not in "".join(said)
    assert not [path for path in site.home.rglob("*") if path.is_file() and b"-secret" in path.read_bytes()]
