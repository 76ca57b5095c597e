"""Commands about versions, and the health of the loop that makes them."""

import sys
import time

import click

from registry.records import Version
from registry.runs import Outcome, Request
from registry.status import Status
from serving.operations import Decided
from warmrank import text
from warmrank.client import Client
from warmrank.commands.options import connect, json_option, report, say
from warmrank_core.errors import NotRunningError, WarmrankError

version_argument = click.argument("version", type=click.IntRange(1))
optional_version = click.argument("version", type=click.IntRange(1), required=False)


def report_decision(operation: str, as_json: bool, /, **arguments: object) -> None:
    report(connect().call(operation, Decided, **arguments), as_json, lambda decided: str(decided.summary))


@click.command()
@json_option
def watch(as_json: bool) -> None:
    """Follow promotions and rejections as they happen."""
    from warmrank.up import stop_signal
    from warmrank.watch import follow

    follow(
        connect(),
        stop_signal(),
        lambda decided: report(decided, as_json, lambda _: decided.summary),
        lambda reminder: say(reminder, err=True),
    )


@click.command()
@click.option("--last", type=click.IntRange(1), help="Only the last so many.")
@json_option
def versions(last: int | None, as_json: bool) -> None:
    """List the versions, oldest first."""
    client = connect()
    records: list[Version] = client.call("versions", list[Version], last=last)
    report(records, as_json, lambda _: text.versions(records, client.call("status", Status).live_version))


@click.command()
@version_argument
@json_option
def show(version: int, as_json: bool) -> None:
    """Give one version's whole record: the gate's checks, the warm start, the strongest rules."""
    report(connect().call("show", Version, version=version), as_json, text.version)


@click.command()
@click.option("--check", is_flag=True, help="Exit with 1 if learning has stalled.")
@json_option
def status(check: bool, as_json: bool) -> None:
    """Give the system's health, and what it is waiting for."""
    found: Status = connect().call("status", Status)
    report(found, as_json, text.status)
    sys.exit(check and found.stalled)


@click.command()
@click.option("--from-scratch", is_flag=True, help="Start a new lineage, through the same gate.")
@json_option
def train(from_scratch: bool, as_json: bool) -> None:
    """Retrain now, and wait for the gate's decision."""
    client = connect()
    try:
        run: str = client.call("train", str, from_scratch=from_scratch)
    except NotRunningError as error:
        outcome = _train_here(client, Request(from_scratch=from_scratch, forced=True), error)
    else:
        answered: Outcome | None
        while (answered := client.call("run", Outcome | None, run=run)) is None:
            time.sleep(0.2)
        outcome = answered
    if outcome.outcome == "failed":
        raise WarmrankError(outcome.reason)
    subject = f"version {outcome.version} " if outcome.version else ""
    report(outcome, as_json, lambda _: f"{subject}{outcome.outcome}: {outcome.reason}")


def _train_here(client: Client, request: Request, error: NotRunningError) -> Outcome:
    from contextlib import closing

    from trainer.process import WorkerProcess
    from warmrank.up import stop_signal

    with closing(WorkerProcess(client.without_server(error).settings)) as worker:
        return worker.run(request, stop_signal())


@click.command()
@version_argument
@json_option
def promote(version: int, as_json: bool) -> None:
    """Make a version live whatever the gate said."""
    report_decision("promote", as_json, version=version)


@click.command()
@optional_version
@json_option
def rollback(version: int | None, as_json: bool) -> None:
    """Go back to VERSION, or to the one before the live one.

    What the withdrawn versions learned from is set aside, so that the next run does not learn it again.
    """
    report_decision("rollback", as_json, version=version)
