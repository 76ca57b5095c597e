import json
import logging
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from registry.records import Decision, State
from serving.operations import Operations
from trainer.role import TrainerRole
from trainer.webhook import Webhook
from warmrank_core.clock import SECOND_US
from warmrank_core.errors import WarmrankError
from warmrank_core.settings import MonitoringSettings, Settings

SECRET = "s3cret"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status = self.server.answers.pop(0) if self.server.answers else 204
        if status == "hang":
            self.server.stop.wait()
            return
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.answers, server.stop = queue.Queue(), [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/hook/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.stop.set()
        server.shutdown()


def decision(kind, version=2):
    return Decision(kind, 0, "why", State(), version)


def received(server, count, key="event"):
    return [server.received.get(timeout=30)[key] for _ in range(count)]


def wait_until(is_so):
    for _ in range(1500):
        if is_so():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")


def test_it_tells_of_promotions_rejections_and_rollbacks_only(server):
    webhook = Webhook(server.url, server.stop)
    for kind in ("promoted", "waited", "rejected", "pinned", "rolled back", "overridden"):
        webhook.decided(decision(kind))
    first = {
        "event": "promoted",
        "version": 2,
        "text": "promoted, version 2: why",
        "time": "1970-01-01T00:00:00Z",
    }
    assert server.received.get(timeout=30) == first
    assert received(server, 3) == ["rejected", "rolled back", "promoted"]


def test_it_retries_a_few_times_and_then_goes_on(server, caplog):
    server.answers += ["hang", 500, 302]
    webhook = Webhook(server.url, server.stop, timeout_s=4, pauses_s=(0, 0))
    webhook.decided(decision("promoted", 1))
    webhook.decided(decision("promoted", 2))
    assert received(server, 4, "version") == [1, 1, 1, 2]
    assert caplog.messages == ['the webhook was not told "promoted": it answered 302']


@pytest.mark.parametrize("url", ["http://127.0.0.1:{port}/{secret}", "http://127.0.0.1:{secret}/"])
def test_a_failure_does_not_give_the_url_away(server, free_port, caplog, url):
    caplog.set_level(logging.DEBUG)
    Webhook(url.format(port=free_port(), secret=SECRET), server.stop, pauses_s=()).decided(
        decision("promoted")
    )
    wait_until(lambda: "the webhook was not told" in caplog.text)
    assert SECRET not in caplog.text and "127.0.0.1" not in caplog.text


@pytest.mark.parametrize("url", [f"file:///{SECRET}", SECRET, f"http://me:{SECRET}@127.0.0.1/"])
def test_only_http_is_accepted(url):
    with pytest.raises(WarmrankError, match="must be an http or https URL") as raised:
        Webhook(url, threading.Event())
    assert SECRET not in str(raised.value)


def test_each_stall_that_lasts_is_told_once(server, tmp_path):
    webhook, status = Webhook(server.url, server.stop), Operations(Settings(home=str(tmp_path))).status()
    for step, mark in enumerate("x-xxxxxx-xxxx"):
        webhook.watch(replace(status, now_us=20 * step * SECOND_US, stalled=mark == "x"))
    webhook.decided(decision("promoted"))
    texts = received(server, 3, "text")
    assert [text.startswith("learning has stalled: no ingest is running") for text in texts] == [
        True,
        True,
        False,
    ]


def test_only_the_trainer_with_the_lease_tells(server, tmp_path):
    settings = Settings(home=str(tmp_path), monitoring=MonitoringSettings(webhook_url=server.url))
    role, registry = TrainerRole(settings, server.stop), Operations(settings).registry
    registry.decide(lambda _: decision("rejected"))
    role._announce()
    with role._heartbeat:
        registry.decide(lambda _: decision("promoted"))
        role._announce()
    assert received(server, 1) == ["promoted"]
