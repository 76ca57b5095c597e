"""All three roles on one machine, each in a process that is restarted if it dies."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

from serving.address import local_url
from serving.listener import listen
from serving.preflight import check_before_serving
from warmrank_core.errors import WarmrankError
from warmrank_core.load_settings import as_environment, with_overrides
from warmrank_core.orphans import when_input_closes
from warmrank_core.settings import Settings

_ROLES = ("serve", "ingest", "trainer")
_RESTART_AFTER_S, _STOP_WITHIN_S = 1.0, 10.0
# A role that gives up this soon after `up` began has been set up wrongly, and restarting will not help.
_START_UP_S = 10.0
logger = logging.getLogger(__name__)


def stop_signal() -> threading.Event:
    """Set by Ctrl-C or a request to terminate."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())
    return stop


def stop_with_parent() -> None:
    when_input_closes(lambda: os.kill(os.getpid(), signal.SIGTERM))


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        """Fails here, once, on settings and data that every role would fail on."""
        check_before_serving(settings)
        with listen(settings.serving) as listener:
            port = listener.getsockname()[1]
        self.url = local_url(settings.serving.host, port)
        self._environment = {
            **os.environ,
            **as_environment(with_overrides(settings, {"serving": {"port": port}})),
        }

    def run(self, stop: threading.Event) -> None:
        began, processes = time.monotonic(), {role: self._start(role) for role in _ROLES}
        try:
            while not stop.wait(_RESTART_AFTER_S):
                for role, process in processes.items():
                    if process.poll() is None:
                        continue
                    if process.returncode > 0 and time.monotonic() - began < _START_UP_S:
                        raise WarmrankError(f"`warmrank {role}` could not start")
                    logger.warning(
                        "`warmrank %s` ended with status %d; starting it again", role, process.returncode
                    )
                    _end(process)
                    processes[role] = self._start(role)
        finally:
            for process in processes.values():
                process.terminate()
            deadline = time.monotonic() + _STOP_WITHIN_S
            for process in processes.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
                _end(process)

    def _start(self, role: str) -> subprocess.Popen[bytes]:
        # A group of its own keeps Ctrl-C from reaching a role that is still importing.
        command = [sys.executable, "-P", "-m", "warmrank", role, "--supervised"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, env=self._environment, process_group=0)


def _end(process: subprocess.Popen[bytes]) -> None:
    """With its whole group: a server's workers would outlive it, and keep its port."""
    with process, suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
