"""The `warmrank` command."""

import os
import sys

import click

from warmrank.commands import events, experiments, incidents, offline, roles, versions
from warmrank_core.errors import WarmrankError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="warmrank")
def warmrank() -> None:
    """Events in, warm-started Wide & Deep models promoted, rankings out.

    Start with `warmrank demo`. Settings come from warmrank.toml and WARMRANK_* variables; none is required.
    """


for group in (roles, events, versions, incidents, offline):
    for command in vars(group).values():
        if isinstance(command, click.Command):
            warmrank.add_command(command)
warmrank.add_command(experiments.experiment)


def main() -> None:
    # Roles choose their own threads; a pool of NumPy's in each would only fight over the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        warmrank(prog_name="warmrank")
    except WarmrankError as error:
        sys.exit(f"warmrank: {error}")
