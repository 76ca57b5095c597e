"""Commands about events and the examples made of them."""

import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from warmrank.client import Client, NoServerError
from warmrank.commands.options import OutputFile, connect, file_options, json_option, report, say
from warmrank.progress import progress_bar
from warmrank_core.examples.manifest import CAUSES
from warmrank_core.settings import Settings


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="[KIND:]FILE...")
@json_option
@file_options
def push(files: tuple[str, ...], as_json: bool, settings: Settings) -> None:
    """Send events from JSON Lines, JSON, CSV or Parquet files.

    Exits with 1 if any were refused; the others are kept.
    """
    from warmrank.push import Intake, push

    with progress_bar() as advance:
        intake = push(Client(settings), files, advance)
    report(intake, as_json, Intake.describe)
    sys.exit(bool(intake.refused))


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="[KIND:]FILE...")
@click.option(
    "--write", type=OutputFile(), default="warmrank.toml", show_default=True, help="Never overwritten."
)
@json_option
@file_options
def inspect(files: tuple[str, ...], write: Path, as_json: bool, settings: Settings) -> None:
    """Say what Warmrank would make of some logs, and write settings to start with."""
    from warmrank.logs.inspect import describe, inspect_logs, starting_settings

    inspection = inspect_logs(files, settings)
    report(inspection, as_json, describe)
    text = starting_settings(inspection, settings)
    try:
        with write.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        say(f"\n{write} was not written ({error.strerror}). It would say:\n\n{text}", err=True)
    else:
        say(f"\nWrote {write}.", err=True)


@click.command()
@click.argument("out", type=OutputFile(), metavar="OUT.parquet")
@json_option
def examples(out: Path, as_json: bool) -> None:
    """Write the labelled examples to a Parquet file."""
    client = connect()
    try:
        count = int(client.download("/v1/examples", out)["X-Examples"])
    except NoServerError as error:
        from warmrank_core.examples.export import export_examples
        from warmrank_core.examples.reader import open_tapes

        count = export_examples(open_tapes(client.without_server(error).files), out)
    report({"examples": count, "file": str(out)}, as_json, lambda _: f"wrote {count:,} examples to {out}")


@click.command()
@click.option("--cause", type=click.Choice(CAUSES))
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="For each cause.")
@json_option
def unused(cause: str | None, limit: int, as_json: bool) -> None:
    """List the latest events that made no example, and why."""

    def describe(events: list[dict[str, Any]]) -> str:
        return "\n".join(msgspec.json.encode(event).decode() for event in events) or "every event was used"

    report(connect().call("unused", list[dict[str, Any]], cause=cause, limit=limit), as_json, describe)
