"""Commands that run until they are stopped."""

import socket
import sys

import click

from warmrank.commands.options import port_option, say
from warmrank_core.heartbeat import RoleName, reports
from warmrank_core.load_settings import load_settings, with_overrides
from warmrank_core.settings import Settings

_supervised = click.option("--supervised", is_flag=True, hidden=True)


def _start(role: str, settings: Settings, port: int | None = None, supervised: bool = False) -> Settings:
    from warmrank.up import stop_with_parent
    from warmrank_core.role_log import start_logging

    start_logging(role, settings.monitoring)
    if supervised:
        stop_with_parent()
    return settings if port is None else with_overrides(settings, {"serving": {"port": port}})


def _offer_metrics(role: RoleName, settings: Settings, ports_on: int = 0) -> None:
    if port := settings.monitoring.metrics_port:
        from warmrank.role_metrics import serve_metrics

        serve_metrics(role, settings, port + ports_on)


@click.command()
@port_option
def demo(port: int | None) -> None:
    """Run everything, with a simulated app store to learn from."""
    from warmrank.demo.run import demo_settings, run_demo
    from warmrank.up import stop_signal

    run_demo(_start("up", demo_settings(), port), stop_signal(), say)


@click.command()
@port_option
def up(port: int | None) -> None:
    """Run ingest, the trainer and the server on this machine."""
    from warmrank.up import Supervisor, stop_signal

    Supervisor(_start("up", load_settings(), port)).run(stop_signal())


@click.command()
@_supervised
def ingest(supervised: bool) -> None:
    """Run one role: turn logged events into profiles and examples."""
    from ingest.role import IngestRole
    from warmrank.up import stop_signal

    settings = _start("ingest", load_settings(), supervised=supervised)
    _offer_metrics("ingest", settings)
    IngestRole(settings, stop_signal()).run()


@click.command()
@_supervised
def trainer(supervised: bool) -> None:
    """Run one role: retrain on new examples, and put candidates to the gate."""
    from trainer.role import TrainerRole
    from warmrank.up import stop_signal

    settings = _start("trainer", load_settings(), supervised=supervised)
    # Under `up`, ingest has the port itself.
    _offer_metrics("trainer", settings, ports_on=int(supervised))
    TrainerRole(settings, stop_signal()).run()


@click.command()
@port_option
@_supervised
def serve(port: int | None, supervised: bool) -> None:
    """Run one role: take events and rank over HTTP."""
    from serving import role

    role.serve(_start("serving", load_settings(), port, supervised))


@click.command()
def shop() -> None:
    """Send the demo's simulated shoppers to a server that is already running."""
    from serving.address import server_url
    from warmrank.demo.shoppers import go_shopping
    from warmrank.up import stop_signal

    settings = load_settings()
    go_shopping(server_url(settings), settings.serving.token, stop_signal())


@click.command()
@click.argument("role", type=click.Choice(["ingest", "trainer"]))
def health(role: str) -> None:
    """Exit with 0 if a role is alive on this host, as a container's health check."""
    from warmrank_core.storage.backends import open_store

    host = socket.gethostname()
    if not any(it.role == role and it.host == host for it in reports(open_store(load_settings()))):
        sys.exit(f"no {role} is running on this host")
