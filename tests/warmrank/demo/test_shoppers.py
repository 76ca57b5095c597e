import json
import queue
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from warmrank.demo.shoppers import go_shopping
from warmrank_core.errors import WarmrankError


class Ranker(BaseHTTPRequestHandler):
    """The HTTP contract's two calls, ranking by id. Each fault in the server's list spoils one call."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        fault = self.server.faults[self.path].pop() if self.server.faults[self.path] else None
        if fault == "hang up":
            self.close_connection = True
        elif fault or self.headers["Authorization"] != "Bearer secret":
            self.answer(fault or 401, {"error": "no"})
        elif self.path == "/v1/events":
            self.server.events += body
            self.server.posts.put(body)
            self.answer(200, {"accepted": len(body), "refused": []})
        else:
            request_id, ranked = uuid.uuid4().hex, sorted(body["items"])[: body["limit"]]
            self.server.rankings[request_id] = ranked
            self.answer(200, {"request_id": request_id, "items": [{"item_id": item} for item in ranked]})

    def answer(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranker) as server:
        server.events, server.rankings, server.posts = [], {}, queue.Queue()
        server.faults = {"/v1/events": [], "/v1/rank": []}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@contextmanager
def shopping(server):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(go_shopping, server.url, "secret", stop)
        try:
            yield
        finally:
            stop.set()
            running.result()


def wait_for(server, kind):
    while not any(event["event"] == kind for event in server.posts.get(timeout=30)):
        pass


def test_every_ranking_is_logged_though_the_server_comes_and_goes(server):
    server.faults["/v1/events"] += ["hang up"]
    with shopping(server):
        wait_for(server, "impression")
        server.faults["/v1/events"] += ["hang up", 503]
        server.faults["/v1/rank"] += ["hang up"]
        while any(server.faults.values()):
            wait_for(server, "action")
    shown = {event["request_id"]: event["items"] for event in server.events if event["event"] == "impression"}
    actions = [event for event in server.events if event["event"] == "action"]
    assert shown == server.rankings
    assert actions
    assert all(action["item_id"] in shown[action["request_id"]] for action in actions)


def test_a_restart_brings_the_same_shop_and_new_visits(server):
    runs = []
    for _ in range(2):
        server.events, server.posts = [], queue.Queue()
        with shopping(server):
            wait_for(server, "impression")
        runs.append(server.events)
    stock = [[event for event in run if "timestamp" not in event] for run in runs]
    first_shown = [next(event["items"] for event in run if event["event"] == "impression") for run in runs]
    assert stock[0] == stock[1]
    assert {event["event"] for event in stock[0]} == {"item", "user"}
    assert first_shown[0] != first_shown[1]


def test_a_wrong_token_is_an_error_not_a_wait(server):
    with pytest.raises(WarmrankError, match="/v1/events answered 401"):
        go_shopping(server.url, "wrong", threading.Event())
