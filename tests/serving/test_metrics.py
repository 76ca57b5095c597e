import shutil
import socket
import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families

from serving.metrics import metrics_response, server_metrics
from serving.traffic import BOUNDS_S, Tally
from tests.services import HOST, free_port, wait_for
from tests.serving.role_processes import answer_of, environment, role, server
from warmrank_core.errors import UnavailableError

ITEM = {"event": "item", "item_id": "a"}


def values(text, name, **labels):
    return [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"warmrank_{name}" and labels.items() <= sample.labels.items()
    ]


def test_any_worker_reports_the_calls_of_all(tmp_path):
    with server(tmp_path, serving__workers=2) as client:
        assert client.get("/v1/latency").json() == {"calls": 0, "p50_ms": None, "p99_ms": None}
        wait_for(lambda: len(values(client.get("/metrics").text, "rank_seconds_count")) == 2)
        for _ in range(20):
            client.post("/v1/rank", json={"items": ["a"]})
        client.post("/rank/any", json={"items": ["a"]})
        client.post("/v1/rank", json={"items": 7})
        client.post("/v1/events", json=[ITEM, ITEM, {"event": "nonsense"}])
        client.get("/v1/versions/7")
        client.get("/no/such/route")
        wait_for(lambda: sum(values(client.get("/metrics").text, "http_calls_total", status="404")) == 2)
        wait_for(lambda: client.get("/v1/latency").json()["calls"] == 21)

        def everything():
            text = client.get("/metrics").text
            counted = [
                sum(values(text, "rank_seconds_bucket", le="+Inf")),
                sum(values(text, "http_calls_total", route="/v1/rank", status="200")),
                sum(values(text, "http_calls_total", route="/v1/rank", status="400")),
                sum(values(text, "http_events_total", outcome="accepted")),
                sum(values(text, "http_events_total", outcome="refused")),
            ]
            return counted == [21, 20, 1, 2, 1] and text

        text, latency = wait_for(everything), client.get("/v1/latency").json()
    assert 0 < latency["p50_ms"] <= latency["p99_ms"]
    assert values(text, "http_calls_total", route="/v1/versions/{version}") == [1]
    assert values(text, "http_calls_total", route="other") == [1]
    assert values(text, "stalled") == [1]
    assert values(text, "role_processes", role="serving") == [2]
    assert values(text, "live_version") == values(text, "loaded_version") == []


def test_calls_are_still_reported_while_the_files_are_out_of_reach():
    def read_status():
        raise UnavailableError("the disk has gone")

    buckets = [2, 1] + [0] * (len(BOUNDS_S) - 2) + [4]
    tally = Tally("host:1", 7, [], buckets, 9.0, [], 0, 0, dropped_queries=3, loaded_version=5)
    text = metrics_response(server_metrics([tally], read_status)).body.decode()
    assert values(text, "rank_seconds_bucket") == [2] + [3] * (len(BOUNDS_S) - 1) + [7]
    assert values(text, "dropped_queries_total", worker="7") == [3]
    assert values(text, "loaded_version") == [5]
    assert values(text, "status_readable") == [0]
    assert values(text, "examples") == []


def test_calls_are_still_reported_while_the_store_is_down(tmp_path, redis_server):
    with server(tmp_path, redis__url=redis_server.url) as client:
        redis_server.stop()
        client.post("/v1/rank", json={"items": ["a"]})
        assert values(client.get("/metrics").text, "rank_seconds_count") == [1]


def test_the_server_and_the_trainer_report_what_the_registry_and_the_ledger_hold(trained_home, tmp_path):
    home, port = shutil.copytree(trained_home, tmp_path / "home"), free_port()
    with server(home) as client:
        status, text = client.get("/v1/status").json(), client.get("/metrics").text
        record = client.get("/v1/versions").json()[-1]
    assert values(text, "live_version") == values(text, "loaded_version") == [status["live_version"]]
    assert values(text, "examples") == [status["examples"]]
    assert sum(values(text, "ledger_events")) == status["ledger"]["received"] > 0
    with role(home, "trainer", monitoring__metrics_port=port):
        text = answer_of(f"http://{HOST}:{port}/metrics").text
    assert values(text, "trainer_quality", measure="auc") == [record["quality"]["auc"]["value"]]


def test_under_up_each_role_has_a_port_behind_the_token(tmp_path):
    port, token = free_port(), {"Authorization": "Bearer secret"}
    metrics_port = free_port(in_a_row=2)
    settings = {"serving__token": "secret", "monitoring__metrics_port": metrics_port, "join__settle_s": 0}
    urls = [f"http://{HOST}:{it}/metrics" for it in (port, metrics_port, metrics_port + 1)]
    with role(tmp_path, "up", serving__port=port, **settings):
        assert [answer_of(url).status_code for url in urls] == [401] * 3
        wait_for(lambda: values(answer_of(urls[0], headers=token).text, "stalled") == [0])
        wait_for(lambda: values(answer_of(urls[1], headers=token).text, "ingest_lag_events") == [0])
        trainer = answer_of(urls[2], headers=token).text
    assert values(trainer, "trainer_last_version") == values(trainer, "trainer_training") == [0]


def test_a_port_that_is_taken_names_the_setting(tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        settings = environment(tmp_path, monitoring__metrics_port=taken.getsockname()[1])
        command = [sys.executable, "-m", "warmrank", "ingest"]
        ended = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1
    assert "choose another monitoring.metrics_port" in ended.stderr
