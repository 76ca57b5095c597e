"""A real Ray cluster on the hosts of tests/hosts.py, with all that would look beyond them turned off."""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec

from tests.services import MissingProgramError, wait_for

_PORT = 6379
# Ray finds a node's address by way of a public one, unless clusters are disabled. So they are, except in
# `ray start` itself, which is told the answer.
_START = """
import sys
from ray._private import ray_constants, services
from ray.scripts.scripts import main
address = sys.argv.pop(1)
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda _=None: address
main()
"""
RAY_VARIABLES = {
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "2000",
    "RAY_health_check_failure_threshold": "3",
    "RAY_worker_niceness": "0",
    "OPENBLAS_NUM_THREADS": "1",
}


class RayNodes:
    """The head has no CPU to give, and each other node has one."""

    def __init__(self, head, variables=None):
        if find_spec("ray") is None:
            raise MissingProgramError("ray is not installed")
        self.head, self.address = head, f"{head.address}:{_PORT}"
        self._variables, self.processes = RAY_VARIABLES | (variables or {}), {}

    def start(self, *hosts):
        for host in hosts:
            self._start(host)
        for host in hosts:
            wait_for(lambda host=host: self._has_started(host), 120, f"Ray on {host.name}")

    def kill(self, host):
        with suppress(ProcessLookupError):
            os.killpg(self.processes[host].pid, signal.SIGKILL)
        self.processes[host].wait()

    def _start(self, host):
        # Without this file the head asks the cloud providers' metadata servers where it is.
        (host.folder / "ray_bootstrap_config.yaml").write_text("{}")
        options = ["--block", "--disable-usage-stats", f"--node-ip-address={host.address}"]
        options += ["--num-gpus=0", f"--object-store-memory={1 << 30}", f"--temp-dir={host.folder}"]
        if host is self.head:
            options += [
                "--head",
                f"--port={_PORT}",
                "--num-cpus=0",
                "--include-dashboard=false",
                "--no-monitor",
            ]
        else:
            options += [f"--address={self.address}", "--num-cpus=1"]
        with (host.folder / "start.log").open("wb") as log:
            self.processes[host] = host.start(
                [sys.executable, "-u", "-c", _START, host.address, "start", *options],
                env=os.environ | self._variables | {"HOME": str(host.folder)},
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def _has_started(self, host):
        log = (host.folder / "start.log").read_text()
        assert self.processes[host].poll() is None, log
        return "Ray runtime started" in log
