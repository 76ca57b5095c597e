"""Commands that try other versions on a share of users."""

import click

from registry.records import Result
from warmrank import text
from warmrank.commands.options import connect, json_option, report
from warmrank.commands.versions import report_decision

_NONE_RUNNING = "no experiment is running; `warmrank experiment list` gives those that have stopped"


@click.group()
def experiment() -> None:
    """Try other versions on a share of users, and compare their action rates."""


@experiment.command()
@click.argument("name")
@click.argument("arms", nargs=-1, required=True, metavar="ARM=SHARE...")
@json_option
def start(name: str, arms: tuple[str, ...], as_json: bool) -> None:
    """Serve each ARM to its SHARE of users; the rest are the control.

    An arm is a version's number or a variant named in trainer.variants, as in: wide=1% deep=1% 7=0.05
    """
    report_decision("experiment_start", as_json, name=name, arms=_shares(arms))


@experiment.command()
@json_option
def status(as_json: bool) -> None:
    """Give each arm's action rate and lift. The intervals hold however often you look."""
    result: Result | None = connect().call("experiment", Result | None)
    report(result, as_json, lambda _: text.result(result) if result else _NONE_RUNNING)


@experiment.command()
@json_option
def stop(as_json: bool) -> None:
    """Record the result, and serve the live version to everyone. A canary is rolled back."""
    report(connect().call("experiment_stop", Result), as_json, text.result)


@experiment.command("list")
@json_option
def list_stopped(as_json: bool) -> None:
    """Give the final results of the experiments and canaries that have stopped."""
    results: list[Result] = connect().call("experiments", list[Result])
    report(results, as_json, lambda _: "\n\n".join(map(text.result, results)) or "none has stopped yet")


def _shares(arms: tuple[str, ...]) -> dict[str, float]:
    shares = {}
    for given in arms:
        arm, _, share = given.rpartition("=")
        if arm in shares:
            raise click.BadParameter(f"{arm} is named twice")
        try:
            shares[arm] = float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
        except ValueError:
            arm = ""
        if not arm:
            raise click.BadParameter(f'"{given}" should be an arm and its share, as in wide=1% or 7=0.05')
    return shares
