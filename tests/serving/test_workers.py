"""Several workers in one server, and what they inherit from the process that they are forked from."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from serving.catalogue_follower import CatalogueFollower
from tests.pipeline import DAY, Pipeline, impression, item
from tests.services import wait_for


def memory_kb(pid, kind):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{kind}:"))


def test_workers_share_memory_are_replaced_and_end_with_their_server(trained_site):
    site = trained_site
    (site.folder / "numba.py").write_text("raise SystemExit('imported from the working folder')")
    site.http.headers["Connection"] = "close"
    server = site.up("serve", serving__workers=2)

    def workers(without=None):
        pids = {role["pid"] for role in site.status()["roles"]} - {without}
        return len(pids) == 2 and pids

    first, second = wait_for(workers)
    ranking = site.rank(user_id="u1", items=["app1", "app2"])
    # Only a fork shares pages that have been written to.
    assert memory_kb(second, "Shared_Dirty") > 30_000

    os.kill(first, signal.SIGKILL)
    wait_for(lambda: first not in server.pids())
    assert second in wait_for(lambda: workers(without=first))
    os.kill(second, signal.SIGSTOP)
    assert site.rank(user_id="u1", items=["app1", "app2"])["version"] == ranking["version"] == 1
    os.kill(second, signal.SIGCONT)

    server.process.kill()
    wait_for(lambda: not server.pids(), what="the workers to end")
    assert "Traceback" not in server.log


def followed(pipeline, inherited=None):
    items = CatalogueFollower(pipeline.files, inherited)
    asyncio.run(items.refresh())
    return items


def available(items):
    return {item_id for row, item_id in enumerate(items.catalogue.ids) if items.catalogue.available[row]}


@pytest.mark.parametrize(("days", "goes_on"), [(2, True), (101, False)])
def test_a_late_worker_knows_of_items_withdrawn_since_its_parent_read_the_catalogue(tmp_path, days, goes_on):
    pipeline = Pipeline(tmp_path).land([item("kept", price=1), item("withdrawn", price=2)]).drain(60)
    parent = followed(pipeline)
    pipeline.land([item("withdrawn", 100, available=False)]).drain(DAY).restart()
    pipeline.land([impression("r", (days - 1) * DAY, ["new"])]).drain(days * DAY)
    worker = followed(pipeline, parent.copy)
    assert (available(worker), worker.catalogue is parent.catalogue) == ({"kept", "new"}, goes_on)


def test_a_changed_items_fields_can_be_read_between_the_turns_of_a_refresh(tmp_path):
    pipeline = Pipeline(tmp_path).land([item("app", price=1)]).drain(60)
    items = followed(pipeline)
    rows, prices = items.catalogue.enrol(["app"]), []
    pipeline.land([item("app", 100, price=2)]).drain(DAY)

    async def read_meanwhile():
        refresh = asyncio.create_task(items.refresh())
        while not refresh.done():
            prices.append(items.fields(rows)[0]["price"])
            await asyncio.sleep(0)

    asyncio.run(read_meanwhile())
    assert (prices[0], prices[-1]) == (1, 2)
