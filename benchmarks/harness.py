"""What every benchmark needs: commands, peers in their own environments, and tables of medians."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.services import free_port, wait_for
from trainer.process import WORKER_ENVIRONMENT
from warmrank.client import Client
from warmrank_core.errors import UnavailableError
from warmrank_core.load_settings import as_environment, with_overrides
from warmrank_core.settings import Settings

ROOT = Path(__file__).parents[1]
WARMRANK = [sys.executable, "-P", "-m", "warmrank"]


def environment(settings: Settings | None = None, as_worker: bool = False) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if not name.startswith("WARMRANK_")}
    return (
        own
        | (WORKER_ENVIRONMENT if as_worker else {})
        | {"OPENBLAS_NUM_THREADS": "1"}
        | (as_environment(settings) if settings else {})
    )


def json_of(command: Sequence[object], settings: Settings | None = None) -> Any:
    """Run a command whose last line is JSON. Every trainer, a peer too, gets the memory settings of ours."""
    variables = environment(settings, as_worker=any("train" in str(word) for word in command[:3]))
    done = subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def peer(script: str, *arguments: object, venv: str | None = "peers") -> Any:
    """Run a script of benchmarks/peers in an environment that `make bench` has made, or else in this one."""
    python = ROOT / f".venv-{venv}" / "bin" / "python" if venv else sys.executable
    return json_of([python, ROOT / "benchmarks" / "peers" / script, *arguments])


@contextmanager
def started(settings: Settings, *command: str) -> Iterator[tuple[Client, subprocess.Popen[bytes]]]:
    """A command that serves, running until the block ends."""
    port = free_port()
    overrides = {
        "url": f"http://127.0.0.1:{port}",
        "serving": {"port": port},
        "monitoring": {"log_level": "error"},
    }
    client = Client(with_overrides(settings, overrides))

    def answers() -> bool:
        try:
            client.wait_for_server(0)
        except UnavailableError:
            return process.poll() is not None
        return True

    with subprocess.Popen(command, env=environment(client.settings), cwd=ROOT) as process:
        try:
            wait_for(answers, 300)
            yield client, process
        finally:
            process.terminate()


def spread(values: Iterable[float], form: str = ",.0f") -> str:
    """The median, and the least and the greatest."""
    ordered = sorted(values)
    return f"{statistics.median(ordered):{form}} ({ordered[0]:{form}} to {ordered[-1]:{form}})"


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def memory_mb(pid: int, descendants: bool = True) -> float:
    """The proportional set size. Linux only."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    own = next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024
    tasks = Path(f"/proc/{pid}/task").iterdir() if descendants else ()
    return own + sum(
        memory_mb(int(child)) for task in tasks for child in (task / "children").read_text().split()
    )
