"""Running `trainer.worker` in a process of its own, which takes its memory and its faults with it."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from registry.runs import Outcome, Request
from warmrank_core.load_settings import as_environment
from warmrank_core.settings import Settings

# On a shared machine, ranking comes first.
_NICENESS = 10
# A run makes and drops large arrays, and would spend much of its time waiting for fresh pages. So it gets
# large pages, and one heap that keeps what is freed until the run ends.
_MALLOC = {"hugetlb": 1, "arena_max": 1, "mmap_max": 0, "trim_threshold": 1 << 40}
WORKER_ENVIRONMENT = {
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items()),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
JOIN_WITHIN_S = 60
# How the failure of a worker that is not itself at fault begins.
LOST_TOUCH = "lost touch with"


class Place(msgspec.Struct, frozen=True):
    """In a team of several: where each worker listens, and which of them this is. The first leads."""

    addresses: tuple[str, ...]
    rank: int


class Job(msgspec.Struct, frozen=True):
    # None for a worker that follows.
    request: Request | None
    place: Place | None = None


class WorkerProcess:
    def __init__(self, settings: Settings) -> None:
        self._timeout_s = settings.trainer.timeout_s
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trainer.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={**WORKER_ENVIRONMENT, **os.environ, **as_environment(settings)},
        )
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(
        self,
        request: Request | None,
        stop: threading.Event,
        place: Place | None = None,
        reason_to_end: Callable[[], str | None] = lambda: None,
    ) -> Outcome:
        """A process does one run and is then spent."""
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), msgspec.json.encode(Job(request, place)) + b"\n")
        deadline = time.monotonic() + self._timeout_s
        while self.is_alive and not stop.wait(0.05):
            if time.monotonic() > deadline:
                return Outcome("failed", f"the run was ended after {self._timeout_s:g} s (trainer.timeout_s)")
            if reason := reason_to_end():
                return Outcome("failed", reason)
        if self.is_alive:
            return Outcome("failed", "the trainer was stopped")
        if self._process.returncode == 0 and (lines := self._process.stdout.read().splitlines()):
            return msgspec.json.decode(lines[-1], type=Outcome)
        if place and self._process.returncode == -signal.SIGALRM:
            return Outcome(
                "failed",
                f"the workers at {', '.join(place.addresses)} did not reach each other within "
                f"{JOIN_WITHIN_S} s; see trainer.host and trainer.port",
            )
        if self._process.returncode < 0:
            return Outcome("failed", f"the training process was killed by signal {-self._process.returncode}")
        self._errors.seek(0)
        trace = (
            self._errors.read().decode(errors="replace").rpartition("Traceback (most recent call last):")[2]
        )
        return Outcome("failed", f"the training process crashed: {trace[-3000:].strip()}")

    def close(self) -> None:
        with self._process, self._errors:
            self._process.kill()
