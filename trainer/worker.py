"""The process of one run. It is started ahead, so that TensorFlow is imported by the time it is needed."""

import importlib
import os
import sys
import threading

import msgspec

from registry.registry import Registry
from registry.runs import Outcome, Request
from trainer.plan import Waiting, plan_run
from trainer.tensorflow_setup import load_tensorflow
from warmrank_core.clock import now_us
from warmrank_core.errors import WarmrankError
from warmrank_core.examples.reader import open_tapes
from warmrank_core.load_settings import load_settings
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files


def run_once(settings: Settings, request: Request) -> Outcome:
    from trainer.run import Run

    files = open_files(settings)
    tapes, registry = open_tapes(files), Registry(files)
    plan = plan_run(tapes, registry, settings, request)
    if isinstance(plan, Waiting):
        return Outcome("waited", f"waiting for {plan.reason}")
    decision = Run(plan, tapes, registry, settings, now_us).execute()
    if decision is None:
        return Outcome("waited", "another decision was made during the run, so its candidate was dropped")
    return Outcome(decision.kind, decision.reason, decision.version)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    settings = load_settings()
    load_tensorflow(settings.trainer.threads)
    importlib.import_module("trainer.run")
    if not (line := sys.stdin.readline()):
        os._exit(0)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        outcome = run_once(settings, msgspec.json.decode(line, type=Request))
    except WarmrankError as error:
        outcome = Outcome("failed", str(error))
    print(msgspec.json.encode(outcome).decode(), flush=True)
    os._exit(0)  # unloading TensorFlow takes a second and achieves nothing


if __name__ == "__main__":
    main()
