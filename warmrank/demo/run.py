"""The demo: `up`, shoppers in a simulated app store, and `watch`."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from warmrank.client import Client
from warmrank.demo.shoppers import go_shopping
from warmrank.up import Supervisor
from warmrank.watch import follow
from warmrank_core.errors import WarmrankError
from warmrank_core.examples.manifest import manifests
from warmrank_core.load_settings import load_settings
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files

# Its shoppers decide within seconds, and its made-up events stay apart from real ones.
_DEFAULTS = {
    "WARMRANK_HOME": "warmrank-demo",
    "WARMRANK_JOIN__WINDOW_S": "5",
    "WARMRANK_JOIN__SETTLE_S": "1",
    "WARMRANK_TRAINER__INTERVAL_S": "10",
    "WARMRANK_MONITORING__LOG_LEVEL": "warning",
}
_MARKER = "demo"


def demo_settings() -> Settings:
    settings = load_settings(environ={**_DEFAULTS, **os.environ})
    if not os.environ.get("WARMRANK_KAFKA__BOOTSTRAP_SERVERS") and not os.environ.get("WARMRANK_REDIS__URL"):
        # A warmrank.toml that lies here may name the services of a real shop.
        settings = replace(
            settings, kafka=Settings().kafka, redis=Settings().redis, features=Settings().features
        )
    files = open_files(settings)
    manifest = manifests(files).head()[1]
    if manifest and manifest.ledger.received and not files.exists(_MARKER):
        raise WarmrankError(
            f"{settings.home} holds events that are not the demo's; give the demo another WARMRANK_HOME"
        )
    files.create(_MARKER)
    return replace(settings, join=replace(settings.join, positive_actions=()))


def run_demo(settings: Settings, stop: threading.Event, say: Callable[[str], None]) -> None:
    supervisor = Supervisor(settings)
    say(
        f"Shoppers are calling {supervisor.url}/v1/rank. "
        f"The dashboard is at {supervisor.url}/ and the data in {settings.home}."
    )
    say("A candidate goes to the gate whenever there are enough new examples. Ctrl-C stops.")
    client = Client(replace(settings, url=supervisor.url))
    with ThreadPoolExecutor() as pool:
        tasks = [
            pool.submit(go_shopping, supervisor.url, settings.serving.token, stop),
            pool.submit(follow, client, stop, lambda decision: say(decision.summary), say),
        ]
        for task in tasks:
            task.add_done_callback(lambda _: stop.set())
        # The shoppers report their last installs as they leave, so the server stops after them.
        shoppers_left = threading.Event()
        tasks[0].add_done_callback(lambda _: shoppers_left.set())
        try:
            supervisor.run(shoppers_left)
        finally:
            stop.set()
    for task in tasks:
        task.result()
