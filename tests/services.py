"""Real services on loopback, as context managers for tests and benchmarks."""

import atexit
import errno
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from warmrank_core.settings import KafkaSettings

HOST = "127.0.0.1"
# kafka-python cannot work out the version of librdkafka's mock broker by itself.
MOCK_API_VERSION = "2.3"
# Below those that the system hands out by itself.
_PORTS = range(20_000, 32_768)
_claims = ExitStack()
atexit.register(_claims.close)
_MOCK_BROKER = """
import sys, confluent_kafka
producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
(broker,) = producer.list_topics(timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
sys.stdin.read()
"""


class MissingProgramError(Exception):
    pass


def program(*names):
    """The path of the first of these programs that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    raise MissingProgramError(f"{names[0]} is not on PATH")


def free_ports(count):
    return [free_port() for _ in range(count)]


def free_port(in_a_row=1):
    """It stays free: other test processes pass over it, because this one keeps the UDP port of its number."""
    while True:
        port = secrets.choice(_PORTS)
        try:
            with ExitStack() as claims:
                for each in range(port, port + in_a_row):
                    claims.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, each))
                    socket.create_server((HOST, each)).close()
                _claims.enter_context(claims.pop_all())
                return port
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise


def wait_for(condition, timeout_s=60, what=None, every_s=0.05):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {timeout_s} s on {what or condition.__name__}")
        time.sleep(every_s)
    return value


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def mock_broker():
    """A broker's address and process. It makes topics on first use, with 4 partitions of about 5 MB each."""
    command = [sys.executable, "-c", _MOCK_BROKER]
    with running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        address = process.stdout.readline().strip()
        if not address:
            raise RuntimeError("the mock Kafka broker did not start")
        yield address, process


@contextmanager
def mock_kafka():
    with mock_broker() as (address, _):
        yield address


@contextmanager
def patient_group_leader():
    """The mock broker refuses a member whose sync comes after the leader's, and the group must form again."""
    from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

    assign = RoundRobinPartitionAssignor.assign

    def assign_later(*arguments):
        time.sleep(0.5)
        return assign(*arguments)

    with patch.object(RoundRobinPartitionAssignor, "assign", staticmethod(assign_later)):
        yield


def fresh_kafka_settings(address, api_version=MOCK_API_VERSION):
    name = f"warmrank-test-{uuid.uuid4().hex[:12]}"
    return KafkaSettings(bootstrap_servers=address, topic=name, group_id=name, api_version=api_version)


@contextmanager
def kafka():
    """Settings with a fresh topic and group: on the cluster in WARMRANK_TEST_KAFKA, or else on a mock."""
    if address := os.environ.get("WARMRANK_TEST_KAFKA"):
        yield fresh_kafka_settings(address, api_version=None)
    else:
        with mock_kafka() as address:
            yield fresh_kafka_settings(address)


class RedisServer:
    """It saves nothing, so `stop` and `start` give an empty Redis at the same address."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self.process = None
        self._command = [program("redis-server"), "--bind", HOST, "--port", str(self.port)]
        # It listens on loopback alone, but the calls of tests/hosts.py come from other addresses.
        self._command += ["--protected-mode", "no", "--save", "", "--dir", folder]

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_for(lambda: _listening(self.process, self.port), what="redis-server")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()


@contextmanager
def redis():
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def seaweedfs(bucket="warmrank"):
    """An S3 server with one bucket. Yields the AWS_* variables that reach it, and nothing else."""
    weed = program("weed")
    parts = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    key, secret = "warmrank-test", uuid.uuid4().hex
    variables = {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{ports['s3.port']}",
        "AWS_ENDPOINT_URL_S3": f"http://{HOST}:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [weed, f"-logdir={folder}", "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=64"]
        command += ["-volume.minFreeSpace=100MiB", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        command += [f"-filer.localSocket={folder}/filer.sock", f"-s3.localSocket={folder}/s3.sock"]
        command += [f"-{part}={port}" for part, port in ports.items()]
        with running(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            wait_for(lambda: _listening(process, ports["s3.port"]), what="SeaweedFS")
            _make_bucket(variables, bucket)
            yield variables


def _make_bucket(variables, bucket):
    import boto3

    client = boto3.session.Session().client(
        "s3",
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        region_name=variables["AWS_DEFAULT_REGION"],
    )
    client.create_bucket(Bucket=bucket)
    # The first write waits for a volume to be made.
    client.put_object(Bucket=bucket, Key="ready", Body=b"ready")


def _listening(process, port):
    if process.poll() is not None:
        raise RuntimeError(f"{process.args[0]} ended with status {process.returncode}")
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
