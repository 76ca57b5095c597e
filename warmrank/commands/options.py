"""Options and output that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from warmrank.client import Client
from warmrank_core.load_settings import load_settings, with_overrides
from warmrank_core.settings import Settings

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
port_option = click.option("--port", type=click.IntRange(0, 65535), help="The port to listen on (8080).")
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(10), *range(11, 32), *range(127, 160))}


class OutputFile(click.Path):
    """Checked before the work, so that a mistyped folder does not cost it."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not Path(value).parent.is_dir():
            self.fail(f"the folder {Path(value).parent} does not exist", param, ctx)
        return super().convert(value, param, ctx)


def connect() -> Client:
    return Client(load_settings())


def say(text: str, err: bool = False) -> None:
    """Ids and values from events must not reach the terminal as commands."""
    click.echo(text.translate(_CONTROL_CHARACTERS), err=err)


def report(value: Any, as_json: bool, describe: Callable[[Any], str]) -> None:
    if as_json:
        click.echo(msgspec.json.encode(value).decode())
    else:
        say(describe(value))


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say how to read files, and passes on the settings with those applied."""

    @click.option("--label", metavar="COLUMN", help="Rows are impressions, and this column is their outcome.")
    @click.option("--rename", multiple=True, metavar="THEIRS=OURS", help="Read a column under another name.")
    @click.option("--ignore", multiple=True, metavar="COLUMN", help="Leave a column out.")
    @click.option("--type", "types", multiple=True, metavar="COLUMN=TYPE", help="category, number or list.")
    @click.option("--time-format", metavar="FORMAT", help="As for strptime, such as %y%m%d%H.")
    @functools.wraps(command)
    def with_settings(
        label: str | None,
        rename: tuple[str, ...],
        ignore: tuple[str, ...],
        types: tuple[str, ...],
        time_format: str | None,
        **rest: Any,
    ) -> None:
        settings: Settings = load_settings()
        given = {
            "label": label,
            "rename": pairs("--rename", rename),
            "ignore": [*settings.files.ignore, *(name for names in ignore for name in names.split(","))],
            "types": pairs("--type", types),
            "time_format": time_format,
        }
        files = {name: value for name, value in given.items() if value}
        command(settings=with_overrides(settings, {"files": files}, "the options"), **rest)

    return with_settings


def pairs(option: str, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f'"{value}" should be two names with = between them', param_hint=option)
    return {left: right for left, _, right in (value.rpartition("=") for value in values)}
