"""Warmrank as its users run it: real commands in a folder of their own, and HTTP."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pyarrow.parquet as pq
import yaml

from tests.services import HOST, free_port, wait_for

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
SAMPLE = ROOT / "examples" / "events.jsonl"
SAMPLE_EVENTS, SAMPLE_EXAMPLES, SAMPLE_POSITIVES = 4826, 14_500, 1886
PATIENCE_S = 240
BRISK = {"join__settle_s": 0.5, "trainer__interval_s": 1}


def variables(**settings):
    """`join__settle_s=1` as the environment spells it."""
    return {f"WARMRANK_{name.upper()}": str(value) for name, value in settings.items()}


def environment(**settings):
    """This process's, with no settings but these."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("WARMRANK_")}
    return own | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{own['PATH']}"} | variables(**settings)


def on_services(kafka, redis=None):
    names = ("bootstrap_servers", "topic", "group_id", "api_version")
    on_kafka = {f"kafka__{name}": getattr(kafka, name) or "" for name in names}
    return on_kafka | ({"redis__url": redis.url} if redis else {})


def _stat(path):
    return path.read_text().rpartition(")")[2].split()


def _processes():
    """The parent and the session of every living process."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, _, session = _stat(path)[:4]
            if state != "Z":
                found[int(path.parent.name)] = int(parent), int(session)
    return found


class Command:
    """A command in the background. It leads a session, which holds all that it starts and nothing else."""

    def __init__(self, arguments, log, **options):
        self._log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                **options,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text):
        def logged():
            ended = self.process.poll() is not None
            assert text in self.log or not ended, self.log
            return text in self.log

        wait_for(logged, PATIENCE_S, f"{text!r} in {self._log}")

    def pids(self, *words):
        """Its living processes, or those with these words in their command line."""
        found = []
        for pid, (_, session) in _processes().items():
            with suppress(OSError):
                if session == self.pid and set(words) <= set(
                    Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                ):
                    found.append(pid)
        return found

    def cpu_s(self):
        """Of its first process alone."""
        user, system = _stat(Path(f"/proc/{self.pid}/stat"))[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def stop(self):
        """As Ctrl-C does it."""
        os.killpg(self.pid, signal.SIGINT)
        return self.process.wait(PATIENCE_S)

    def kill(self):
        self.process.kill()
        while pids := self.pids():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.process.wait()


class Deployment:
    """Commands go only to its own port, and inherit no setting."""

    def __init__(self, folder, **settings):
        self.folder, self.home, self.port = folder, folder / "home", free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False)
        self.environ = environment(
            **{"home": self.home, "url": self.url, "serving__port": self.port} | settings
        )
        self.commands = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        for command in self.commands:
            command.kill()

    def set(self, **settings):
        self.environ |= variables(**settings)

    def spawn(self, arguments, environ=None, folder=None):
        log = self.folder / f"{len(self.commands)}.log"
        self.commands.append(
            Command(arguments, log, cwd=folder or self.folder, env=self.environ | (environ or {}))
        )
        return self.commands[-1]

    def start(self, *arguments, **settings):
        return self.spawn(["warmrank", *arguments], variables(**settings))

    def up(self, command="up", **settings):
        started = self.start(command, **settings)

        def is_ready():
            assert started.process.poll() is None, started.log
            return self.is_ready()

        wait_for(is_ready, PATIENCE_S)
        return started

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.http.get("/readyz").is_success

    def run(self, *arguments, exits=0, **settings):
        """What the command printed, errors included."""
        done = self._run(arguments, exits, settings)
        return done.stdout + done.stderr

    def json(self, *arguments, **settings):
        return json.loads(self._run([*arguments, "--json"], 0, settings).stdout)

    def _run(self, arguments, exits, settings):
        done = subprocess.run(
            ["warmrank", *map(str, arguments)],
            cwd=self.folder,
            env=self.environ | variables(**settings),
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == exits and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def call(self, method, path, **options):
        response = self.http.request(method, path, **options)
        assert response.status_code == 200, response.text
        return response.json()

    def status(self):
        return self.call("GET", "/v1/status")

    def rank(self, **request):
        return self.call("POST", "/v1/rank", json={"items": ["app1", "app2", "app3"], "log": False} | request)

    def send(self, events):
        assert self.call("POST", "/v1/events", json=events) == {"accepted": len(events), "refused": []}

    def wait_for_status(self, condition):
        last = None

        def holds():
            nonlocal last
            with suppress(httpx.TransportError):
                return condition(last := self.status()) and last

        try:
            return wait_for(holds, PATIENCE_S, every_s=0.25)
        except TimeoutError:
            raise AssertionError("\n".join([str(last), *(it.log[-3000:] for it in self.commands)])) from None

    def wait_for_version(self, version):
        """Until rankings come from it."""
        self.wait_for_status(lambda _: self.rank()["version"] == version)

    def wait_for_examples(self, count):
        return self.wait_for_status(
            lambda status: status["examples"] >= count and not status["ledger"]["pending"]
        )

    def examples(self):
        self.run("examples", "examples.parquet")
        return pq.read_table(self.folder / "examples.parquet").to_pylist()
