"""The ingest role on a real Ray cluster of three hosts."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pytest

from tests import hosts
from tests.ingest.ray_nodes import RAY_VARIABLES, RayNodes
from tests.pipeline import Pipeline, action, impression, item, query
from tests.services import wait_for
from tests.system.deployment import PATIENCE_S
from warmrank_core.clock import now_us
from warmrank_core.examples.manifest import TAPES
from warmrank_core.keys import key_of

ALICE, REQUESTS = "alice@example.com", 9000


def backlog(day):
    """Just large enough for each stage to be cut in two."""
    events = [item(f"i{number}", price=number, tags=[f"t{number % 3}"]) for number in range(20)]
    for number in range(REQUESTS):
        request, time = f"r{day}-{number}", day * 86_400 + number
        shown = [f"i{number % 19}", f"i{19 - number % 2 * (number % 7)}"]
        events.append(query(request, time, user_id=f"u{number % 8500}" if number else ALICE))
        events += [impression(request, time, shown), action(request, time + 1, shown[0])]
    return events


@pytest.fixture
def network():
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory() as folder, hosts.network(3, folder) as network:
        yield network


def assert_same(table, expected):
    assert table.schema == expected.schema
    for name in expected.column_names:
        floats = pa.types.is_floating(expected[name].type)
        ours, theirs = (each[name].cast(pa.string()) if floats else each[name] for each in (table, expected))
        assert ours.equals(theirs), name


def test_shards_on_hosts_that_come_and_go_give_the_examples_of_one_machine(site, network, tmp_path):
    head, first, second = network.hosts
    nodes, ours, alone = RayNodes(head), Pipeline(site.home), Pipeline(tmp_path / "alone")
    site.set(ray__address=nodes.address, ray__shards=2)
    alone.restart(join={"settle_s": 0.5})
    ingest = site.spawn(head.command(["warmrank", "ingest"]), RAY_VARIABLES)

    def ray_problems():
        return [problem for problem in site.json("status")["problems"] if "Ray" in problem]

    def wait_for_requests(count):
        def is_done():
            manifest = ours.manifest
            return manifest and manifest.totals.requests == count and not manifest.rebuilding

        wait_for(is_done, PATIENCE_S, every_s=0.2)

    ingest.wait_for_log("reaching Ray failed")
    # A failure is logged at once, and reaches `status` with the next heartbeat.
    (problem,) = wait_for(ray_problems, PATIENCE_S, every_s=0.5)
    assert f"the Ray cluster at {nodes.address} cannot be reached" in problem
    nodes.start(head)
    nodes.start(first, second)
    ingest.wait_for_log("reaching Ray works again")

    second.cut_off()
    ours.land(backlog(0))
    alone.land(backlog(0)).joiner.drain(now_us())
    wait_for_requests(REQUESTS)
    assert_same(ours.table(), alone.table())

    # Ray does not take back a node that it has given up on, so it is started again.
    nodes.kill(second)
    second.restore()
    nodes.start(second)
    before = [host.traffic() for host in (first, second)]
    ours.order("forget", user_key=key_of(ALICE))
    alone.order("forget", user_key=key_of(ALICE)).joiner.drain(now_us())
    wait_for_requests(REQUESTS - 1)
    assert_same(ours.table(), alone.table())
    assert (ours.manifest.ledger, ours.manifest.totals) == (alone.manifest.ledger, alone.manifest.totals)
    assert all(
        host.traffic().since(was).received > 500_000
        for host, was in zip((first, second), before, strict=True)
    )
    wait_for(lambda: not ray_problems(), PATIENCE_S, "a clear status", every_s=0.5)

    for name, _ in ours.files.list(f"{TAPES}/events"):
        assert ALICE not in ours.parts.slice(name, 0, ours.parts.rows(name))["user_id"].to_pylist()
    of_ray = [path for path in Path(network.folder).rglob("*") if path.is_file()]
    assert of_ray and not [path for path in of_ray if ALICE.encode() in path.read_bytes()]
