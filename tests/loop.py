"""The whole loop in one process and in simulated time: the demo shop, ingest, runs, and the server's ranker.

Call `trainer.tensorflow_setup.load_tensorflow` before importing this.

    loop = Loop(home, model={"kind": "wide"}).serve_log(3000)
    loop.tick()                  # one run, if the trainer would start one; gives its decision or Waiting
    loop.serve_shoppers(1000)    # visits ranked by the live version, or by an experiment's arms
"""

import asyncio
from contextlib import closing
from itertools import count
from unittest.mock import patch

import msgspec

from registry.registry import Registry
from registry.results import Scoreboard
from registry.runs import Request
from serving.messages import RankRequest
from serving.operations import Operations
from serving.ranker import Ranker
from serving.replica import Replica
from tests.pipeline import Pipeline, at, seconds_of
from trainer.canary import judge_canary
from trainer.plan import Waiting, plan_run
from trainer.run import Run
from warmrank.demo.shop import Shop
from warmrank_core.examples.reader import open_tapes

# Three hours, after which a shift has lasted, are then 5,400 requests.
SECONDS_A_REQUEST = 2


class Loop(Pipeline):
    def __init__(self, home, shop=None, **sections):
        super().__init__(home, **sections)
        self.shop, self._visits = shop or Shop(), count()
        self.land([*self.shop.catalogue(), *self.shop.users()])

    def restart(self, **sections):
        super().restart(**sections)
        self.registry, self.operations = Registry(self.files), Operations(self.settings)
        self.scoreboard = Scoreboard(self.files)

    def log(self, requests, start=None):
        """The shop's events for so many requests shown in random order, from now or from `start`."""
        start_us = self.now_us if start is None else at(start)
        return list(self.shop.log(requests, start_us, requests * SECONDS_A_REQUEST))

    def serve_log(self, requests, spoil=list):
        """Such events, after `spoil` has had its way with them, until they are labelled."""
        return self.happen(spoil(self.log(requests)))

    def serve_shoppers(self, visits, seconds_each=SECONDS_A_REQUEST):
        """Visits ranked by the server's own code, with profiles as of the first, until they are labelled."""
        self.joiner.publish(self.operations.store)
        replica, events = Replica(self.settings), []
        asyncio.run(replica.items.refresh())
        asyncio.run(replica.versions.refresh())
        parts = replica.operations.store, replica.items, replica.versions, replica.queries
        ranker = Ranker(self.settings, *parts, clock=lambda: time_us)
        with closing(replica.log):
            for number in range(visits):
                time_us = at(self.now + number * seconds_each)
                events += self._visit(ranker, time_us)
        return self.happen(events)

    def happen(self, events):
        """The events arrive on time, and time passes until their windows have closed."""
        self.land(events, max(map(seconds_of, events)), on_time=True)
        return self.settle()

    def settle(self):
        join = self.settings.join
        return self.drain(self.now + join.window_s + join.settle_s + 1)

    def plan(self, **request):
        return plan_run(open_tapes(self.files), self.registry, self.settings, Request(**request))

    def run(self, plan):
        return Run(plan, open_tapes(self.files), self.registry, self.settings, lambda: self.now_us)

    def tick(self, **request):
        """What the trainer role would do now. Takes the fields of a `Request`."""
        if decision := judge_canary(self.registry, self.scoreboard, self.settings, self.now_us):
            return decision
        plan = self.plan(**request)
        return plan if isinstance(plan, Waiting) else self.run(plan).execute()

    def operate(self, operation, **arguments):
        with patch("serving.operations.now_us", lambda: self.now_us):
            return getattr(self.operations, operation)(**arguments)

    @property
    def state(self):
        return self.registry.state()

    def _visit(self, ranker, time_us):
        visit, request_id = self.shop.visit(time_us), f"visit{next(self._visits)}"
        call = visit | {"request_id": request_id, "limit": self.shop.plan.shown, "log": False}
        ranking = ranker.rank(msgspec.convert(call, RankRequest))
        ranked = [item.item_id for item in ranking.items]
        impression, actions = self.shop.respond(visit, ranked, request_id, time_us)
        query = {key: impression[key] for key in ("request_id", "timestamp", "user_id", "features")}
        return [
            query | {"event": "query", "version": ranking.version, "arm": ranking.arm},
            impression,
            *actions,
        ]
