"""docker-compose.yml as Compose itself reads it. No Docker engine is needed."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.services import program
from warmrank_core.load_settings import load_settings

ROOT = Path(__file__).parents[1]
ROLES = {"ingest": "ingest", "trainer": "trainer", "serving": "serve"}


def compose_services(*options, **variables):
    command = [program("docker-compose"), *options, "config", "--format", "json"]
    environ = {"PATH": os.environ["PATH"], **variables}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environ))["services"]


def mounts(service):
    return {volume["target"]: volume["source"] for volume in service["volumes"]}


@pytest.fixture(scope="module")
def services():
    return compose_services()


@pytest.mark.parametrize("role", ROLES)
def test_each_role_shares_the_data_and_has_valid_settings_for_kafka_and_redis(services, role):
    service = services[role]
    settings = load_settings(Path(mounts(service)["/home/warmrank/warmrank.toml"]), service["environment"])
    assert service["command"] == ["warmrank", ROLES[role]]
    assert mounts(service)[settings.home] == "data"
    assert settings.kafka.bootstrap_servers in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert settings.redis.url == "redis://redis:6379"


def test_only_the_gateway_and_kafka_are_published_and_only_on_loopback(services):
    published = {
        (name, port["host_ip"], port["published"])
        for name, service in services.items()
        for port in service.get("ports", ())
    }
    assert published == {("gateway", "127.0.0.1", "8080"), ("kafka", "127.0.0.1", "9092")}
    assert "://127.0.0.1:9092" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_every_service_has_a_health_check_and_a_pinned_image(services):
    base = re.search(r"(?m)^FROM (\S+)", (ROOT / "Dockerfile").read_text())[1]
    for service in services.values():
        assert service["healthcheck"]["test"]
        assert re.search(r":\d+\.\d+\.\d+", base if "build" in service else service["image"])


def test_the_shoppers_come_only_with_the_demo_profile(services):
    assert "shop" not in services
    shop = compose_services("--profile", "demo")["shop"]
    assert shop["command"] == ["warmrank", "shop"]
    assert load_settings(Path(os.devnull), shop["environment"]).url == "http://127.0.0.1:8080"


def test_a_variable_mounts_the_users_own_settings_file():
    trainer = compose_services(WARMRANK_CONFIG="./warmrank.toml")["trainer"]
    assert mounts(trainer)["/home/warmrank/warmrank.toml"] == str(ROOT / "warmrank.toml")


def test_haproxy_accepts_the_gateways_configuration(services):
    (configuration,) = mounts(services["gateway"]).values()
    checked = subprocess.run([program("haproxy"), "-c", "-dW", "-f", configuration], capture_output=True)
    assert checked.returncode == 0, checked.stderr
