"""The process of one run. It is started ahead, so that TensorFlow is imported by the time it is needed."""

import importlib
import os
import sys
from contextlib import nullcontext

import msgspec

from registry.registry import Registry
from registry.runs import Outcome, Request
from trainer.plan import Waiting, plan_run
from trainer.process import Job, Place
from trainer.team import ALONE
from trainer.tensorflow_setup import load_tensorflow
from warmrank_core.clock import now_us
from warmrank_core.errors import WarmrankError
from warmrank_core.examples.reader import open_tapes
from warmrank_core.load_settings import load_settings
from warmrank_core.orphans import when_input_closes
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_store


def run_once(settings: Settings, request: Request, place: Place | None = None) -> Outcome:
    from trainer.cluster import joining
    from trainer.retrieval.build import add_indexes
    from trainer.run import Run

    files = open_files(settings)
    tapes, registry = open_tapes(files), Registry(files)
    plan = plan_run(tapes, registry, settings, request)
    if isinstance(plan, Waiting):
        return Outcome("waited", f"waiting for {plan.reason}")
    with joining(place) if place else nullcontext(ALONE) as team:
        decision = Run(plan, tapes, registry, settings, now_us, team).execute()
    if decision is None:
        return Outcome("waited", "another decision was made during the run, so its candidate was dropped")
    if decision.version and decision.record and decision.record.status == "promoted":
        try:
            add_indexes(decision.version, registry, open_tapes(files), open_store(settings), settings, now_us)
        except Exception as error:  # the decision stands, whatever went wrong after it
            reason = f"{decision.reason}; its retrieval indexes could not be built: {error}"
            return Outcome(decision.kind, reason, decision.version, index_error=str(error) or repr(error))
    return Outcome(decision.kind, decision.reason, decision.version)


def do(job: Job, settings: Settings) -> Outcome:
    from trainer.cluster import joining
    from trainer.follow import follow

    if job.request:
        return run_once(settings, job.request, job.place)
    assert job.place
    with joining(job.place) as team:
        follow(team, open_files(settings))
    return Outcome("learned", "its portion of the run")


def main() -> None:
    settings = load_settings()
    load_tensorflow(settings.trainer.threads, settings.model.hidden)
    for module in ("trainer.run", "trainer.cluster", "trainer.retrieval.build"):
        importlib.import_module(module)
    if not (line := sys.stdin.readline()):
        os._exit(0)
    when_input_closes(lambda: os._exit(1))
    try:
        outcome = do(msgspec.json.decode(line, type=Job), settings)
    except WarmrankError as error:
        outcome = Outcome("failed", str(error))
    print(msgspec.json.encode(outcome).decode(), flush=True)
    os._exit(0)  # unloading TensorFlow takes a second and achieves nothing


if __name__ == "__main__":
    main()
