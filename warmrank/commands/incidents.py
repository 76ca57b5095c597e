"""Commands for when something has gone wrong, or must be undone."""

import time

import click

from serving.operations import Ordered
from warmrank.commands.options import connect, json_option, report
from warmrank.commands.versions import optional_version, report_decision
from warmrank.progress import progress_bar
from warmrank_core.errors import NotRunningError


@click.command()
@optional_version
@json_option
def pin(version: int | None, as_json: bool) -> None:
    """Keep serving VERSION, or the live one, while training goes on."""
    report_decision("pin", as_json, version=version)


@click.command()
@json_option
def unpin(as_json: bool) -> None:
    """Serve the latest version that passed the gate again."""
    report_decision("unpin", as_json)


@click.command()
@json_option
def accept(as_json: bool) -> None:
    """Take the present shift in the labels as real, and learn from it."""
    report_decision("accept", as_json)


@click.command()
@json_option
def rebuild(as_json: bool) -> None:
    """Make the examples anew from the kept events, after a change to the join or profile settings."""
    _order("rebuild", "rebuilt", as_json)


@click.command()
@click.option("--from", "start", required=True, metavar="TIME")
@click.option("--to", "end", required=True, metavar="TIME")
@json_option
def exclude(start: str, end: str, as_json: bool) -> None:
    """Drop a span of events, such as a bot attack, from training and counters."""
    _order("exclude", "excluded", as_json, start=start, end=end)


@click.command()
@click.argument("user")
@json_option
def forget(user: str, as_json: bool) -> None:
    """Erase a user from events, examples and profiles, and from the next version on."""
    _order("forget", "erased from events, examples and profiles", as_json, user_id=user)


def _order(operation: str, done: str, as_json: bool, **arguments: str) -> None:
    client = connect()
    ordered: Ordered = client.call(operation, Ordered, **arguments)
    finished, share = True, 0.0
    with progress_bar() as advance:
        try:
            while (
                share := client.call("order_done", float, order=ordered.order, since_us=ordered.since_us)
            ) < 1:
                advance("rebuilding", share)
                time.sleep(0.2)
        except NotRunningError:
            finished, done = (
                False,
                "recorded; ingest is not running, and will carry it out when it next starts",
            )
    report({"done": finished, "notes": ordered.notes}, as_json, lambda _: "\n".join([done, *ordered.notes]))
