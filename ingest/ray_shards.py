"""Shards as tasks on a Ray cluster. They read and write the home themselves."""

import logging
import os
import socket
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from ingest.shards import Result, Shards
from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.examples.manifest import TAPES, Manifest
from warmrank_core.examples.tapes import Tapes
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files
from warmrank_core.storage.parts import PartReader
from warmrank_core.storage.seams import Files

_CONNECT_S, _CHECK_EVERY_S = 2.0, 2.0
_TASK_CACHE_BYTES = 64 << 20


class RayShards(Shards):
    """Until `reach` succeeds, and whenever it last failed, there is one shard and it runs here."""

    def __init__(self, settings: Settings) -> None:
        self._address, self._wanted = settings.ray.address or "", settings.ray.shards
        home = settings.home
        self._home = home if "://" in home else str(Path(home).expanduser().absolute())

    def reach(self) -> None:
        self.count = 1
        host, _, port = self._address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 1 << 16) or "://" in host:
            raise WarmrankError(
                f'ray.address must be the host and port of a head node, not "{self._address}"'
            )
        try:
            # Ray itself would take minutes to give up.
            with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S) as probe:
                own_address = probe.getsockname()[0]
        except OSError as error:
            raise self._unavailable(f"cannot be reached: {error.strerror or error}") from None
        if not ray.is_initialized():
            self._connect(own_address)
        if not (cpus := int(ray.cluster_resources().get("CPU", 0))):
            raise self._unavailable("has no node with a CPU")
        self.count = self._wanted or cpus

    def map(
        self, function: Callable[..., Result], tapes: Tapes, shards: Iterable[tuple[Any, ...]]
    ) -> Iterator[Result]:
        if self.count == 1 or len(shards := list(shards)) == 1:
            return super().map(function, tapes, shards)
        # A node that cannot see this file has another home, or has come back too late to be of use.
        witness, files = f"{TAPES}/{uuid.uuid4().hex}.witness", tapes.reader.files
        files.create(witness)
        try:
            manifest = ray.put(tapes.manifest)
            tasks = [_run.remote(self._home, witness, manifest, function, *shard) for shard in shards]
            # Ray retries the tasks of a lost node on another, and waits for ever if there is none.
            while ray.wait(tasks, num_returns=len(tasks), timeout=_CHECK_EVERY_S)[1]:
                self.reach()
            return iter(ray.get(tasks))
        except RayTaskError as error:
            raise error.cause from error
        except RayError as error:
            raise self._unavailable(f"lost a shard ({type(error).__name__})") from None
        finally:
            files.delete(witness)

    def _connect(self, own_address: str) -> None:
        try:
            # Ray has its workers import from the working folder of whoever connects.
            with chdir(os.sep):
                ray.init(
                    self._address,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _node_ip_address=own_address,
                )
        except (OSError, RuntimeError, RayError) as error:
            raise self._unavailable(
                f"cannot be joined from {own_address}, where `ray start` must have been run too: "
                f"{error.__cause__ or error}"
            ) from None

    def _unavailable(self, problem: str) -> UnavailableError:
        return UnavailableError(f"the Ray cluster at {self._address} {problem}")


@ray.remote(scheduling_strategy="SPREAD")
def _run(home: str, witness: str, manifest: Manifest, function: Callable[..., Result], *shard: Any) -> Result:
    if not _files(home).exists(witness):
        raise WarmrankError(f"the Ray node {socket.gethostname()} does not share the home {home}")
    # The cache ends with the task, so that no worker remembers a forgotten user.
    return function(Tapes(PartReader(_files(home), _TASK_CACHE_BYTES), manifest), *shard)


@cache
def _files(home: str) -> Files:
    return open_files(Settings(home=home))
