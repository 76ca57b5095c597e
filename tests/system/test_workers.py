"""Trainer replicas on separate hosts, which share a home and a Redis."""

import os
import signal

import pytest

from tests import hosts
from tests.services import wait_for
from tests.system.deployment import PATIENCE_S, Deployment, variables
from trainer.tensorflow_setup import load_tensorflow
from warmrank_core.heartbeat import reports
from warmrank_core.storage.redis_store import RedisStore

load_tensorflow(1)
from tests.loop import Loop  # noqa: E402

SETTINGS = {"trainer__workers": 2, "trainer__interval_s": 0, "gate__max_loss_rise": 0.1}


@pytest.fixture
def network(tmp_path, redis_server):
    with hosts.network(2, tmp_path) as network:
        network.share(redis_server.url)
        yield network


def wait_for_steps(host):
    """Nothing but gradients makes so much traffic."""
    before = host.traffic()
    wait_for(lambda: host.traffic().since(before).sent > 3_000_000, PATIENCE_S, every_s=0.01)


def stands_by(host, store):
    return any(it.host == host.name and not it.activity and not it.errors for it in reports(store))


def test_a_worker_that_dies_or_is_cut_off_fails_only_its_own_run(tmp_path, redis_server, network):
    with Deployment(tmp_path, redis__url=redis_server.url, **SETTINGS) as site:
        loop, store = Loop(site.home), RedisStore(redis_server.url, "warmrank:")
        first, second = network.hosts
        # The workers must speak directly, whatever proxy their hosts have.
        proxy = {"grpc_proxy": "http://127.0.0.1:1"}
        leader = site.spawn(first.command(["warmrank", "trainer"]), proxy)
        leader.wait_for_log("retraining when")
        other = site.spawn(second.command(["warmrank", "trainer"]), proxy | variables(trainer__port=7000))
        other.wait_for_log("retraining when")

        loop.serve_log(3000)
        wait_for_steps(second)
        os.kill(*other.pids("trainer.worker"), signal.SIGKILL)
        leader.wait_for_log(f"the worker at {second.name}:7000 failed: the training process was killed")

        wait_for_steps(second)
        second.cut_off()
        leader.wait_for_log(f"training main failed: lost touch with {second.name}:7000")
        assert loop.registry.state().last_version == 0

        leader.wait_for_log("training on 1 of 2 workers")
        leader.wait_for_log("training main works again")
        assert loop.registry.state().live == 1

        second.restore()
        wait_for(lambda: stands_by(second, store), PATIENCE_S)
        loop.serve_log(3000)
        wait_for_steps(second)
        wait_for(lambda: loop.registry.state().live == 2, PATIENCE_S)
        assert loop.registry.version(2).parent == 1
        assert leader.log.count("training on 2 of 2 workers") == 2
        wait_for(lambda: not any(report.errors for report in reports(store)), PATIENCE_S)
