"""Warmrank on separate hosts, which meet only in Kafka, Redis and a home on S3."""

import sys
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests import hosts, services
from tests.system.deployment import COMPOSE, PATIENCE_S, ROOT, Deployment, on_services, variables
from warmrank_core.clock import now_us

_NAME_SERVER = Path(__file__).with_name("name_server.py")


class Fleet(Deployment):
    """`s3` is what `services.seaweedfs` yields. HTTP and commands go to the balancer, once there is one."""

    def __init__(self, folder, count, s3, **settings):
        super().__init__(folder, home=f"s3://warmrank/{uuid.uuid4().hex}", **settings)
        self.environ = {name: value for name, value in self.environ.items() if not name.startswith("AWS_")}
        self.environ |= s3 | {"XDG_CACHE_HOME": str(folder / "cache")}
        with ExitStack() as stack:
            self.kafka = services.fresh_kafka_settings(stack.enter_context(services.mock_kafka()))
            redis = stack.enter_context(services.redis())
            self.network = stack.enter_context(hosts.network(count, folder))
            self.network.share(self.kafka.bootstrap_servers, redis.url, s3["AWS_ENDPOINT_URL"])
            self._services = stack.pop_all()
        self.hosts = self.network.hosts
        self.set(**on_services(self.kafka, redis))

    def __exit__(self, *_):
        with self._services:
            super().__exit__()

    def start_on(self, host, *arguments, **settings):
        return self.spawn(host.command(["warmrank", *arguments]), variables(**settings))

    def consume_on(self, host, module="tests.system.consumer"):
        return self.spawn(host.command([sys.executable, "-m", module, "ingest"]), {"PYTHONPATH": str(ROOT)})

    def serve_on(self, *replicas):
        for host in replicas:
            self.start_on(host, "serve", serving__host=host.address, serving__allow_no_token=True)
        for host in replicas:
            services.wait_for(
                lambda host=host: self.health_of(host), PATIENCE_S, f"the server on {host.name}"
            )

    def wait_for_consumers(self, consumers):
        """Until `status` lists just these hosts, and each has read the log as far as now."""
        since_us = now_us()

        def reading(status):
            roles = [role for role in status["roles"] if role["role"] == "ingest"]
            found = {role["host"]: role.get("read_until_us", 0) > since_us for role in roles}
            return found == {host.name: True for host in consumers}

        self.wait_for_status(reading)

    def wait_for_loaded(self, versions):
        """Until `status` lists just these hosts as servers, each with its list of versions."""

        def loaded(status):
            roles = [role for role in status["roles"] if role["role"] == "serving"]
            found = {role["host"]: role.get("loaded_versions") for role in roles}
            return found == {host.name: its for host, its in versions.items()}

        self.wait_for_status(loaded)

    def url_of(self, host):
        return f"http://{host.address}:{self.port}"

    def health_of(self, host):
        with suppress(httpx.TransportError):
            return self.http.get(f"{self.url_of(host)}/readyz", timeout=5).json()

    def balance_on(self, host, replicas):
        """HAProxy as docker-compose.yml runs it; only the port differs."""
        configuration = host.folder / "haproxy.cfg"
        configuration.write_text(
            (ROOT / "docker" / "haproxy.cfg").read_text().replace("8080", str(self.port))
        )
        for name, value in COMPOSE["gateway"]["sysctls"].items():
            host.run(["tee", Path("/proc/sys", *name.split("."))], input=str(value))
        self.spawn(host.command([sys.executable, _NAME_SERVER, *(it.address for it in replicas)]))
        balancer = self.spawn(host.command([services.program("haproxy"), "-f", configuration]))
        self.url = self.http.base_url = self.url_of(host)
        self.set(url=self.url)
        services.wait_for(self.is_ready, PATIENCE_S, "the balancer")
        return balancer
