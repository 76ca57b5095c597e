"""Separate hosts on one Linux machine, for tests and benchmarks: network namespaces on a bridge of their own.

    with services.redis() as redis, hosts.network(2, folder) as network:
        network.share(redis.url)
        first, second = network.hosts
        first.run(["redis-cli", "-u", redis.url, "ping"])
        first.cut_off()

Each host has its own name, address, loopback and empty folder. It reaches the other hosts, and this machine
at `network.address`, and has no route to anywhere else.
"""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.services import HOST, MissingProgramError, program

# 198.18.0.0/15 is set aside for testing networks.
_SUBNET = "198.18.{}"
_NOBODYS_MAC = "02:00:00:00:00:00"
_SHARED_ROUTES = 100
# `ip netns exec` has already made the mounts private.
_BOOT = (
    'echo "$1" >/proc/sys/kernel/hostname && mount --bind "$2" /etc/hosts && cd "$3" && shift 3 && exec "$@"'
)
# It waits for a line or for the end of its input, so it also cleans up after a test that was killed.
_JANITOR = """
    read -r _
    bridge=$1 && shift
    for host; do
        while pids=$(ip netns pids "$host") && [ -n "$pids" ]; do kill -9 $pids; sleep 0.05; done
        ip link delete "$host"
        ip netns delete "$host"
    done
    ip link delete "$bridge"
"""


class Traffic(NamedTuple):
    """Bytes on a host's link, headers included."""

    sent: int
    received: int

    def since(self, earlier):
        return Traffic(self.sent - earlier.sent, self.received - earlier.received)


class Host:
    def __init__(self, network, number):
        self._network = network
        self.name, self.address = f"{network.name}-{number}", f"{network.subnet}.{number + 1}"
        self.folder = network.folder / self.name
        self._link, self._ip_options = "eth0", ["-netns", self.name]

    def command(self, arguments):
        """What runs `arguments` here, in `folder`, for `subprocess`. The process id is the command's own."""
        own = [f"{name}={self.folder}" for name in ("XDG_CACHE_HOME", "TMPDIR")]
        boot = ["unshare", "--uts", "sh", "-c", _BOOT, "sh", self.name, self._network.names, self.folder]
        return list(map(str, [program("ip"), "netns", "exec", self.name, *boot, "env", *own, *arguments]))

    def start(self, arguments, **options):
        """A `Popen`. Whatever still runs on a host is killed when the network ends."""
        self._network.started.append(subprocess.Popen(self.command(arguments), **options))
        return self._network.started[-1]

    def run(self, arguments, timeout=240, **options):
        """What the command printed. It must succeed."""
        command = self.command(arguments)
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def cut_off(self, *peers):
        """Silently drop every packet between it and these hosts, or else all. `network` is this machine."""
        for peer in peers or self._peers():
            _direct(self, peer, _NOBODYS_MAC)
            _direct(peer, self, _NOBODYS_MAC)

    def restore(self):
        for peer in self._peers():
            _direct(self, peer, _mac(peer))
            _direct(peer, self, _mac(self))

    def traffic(self):
        # These are counted at the bridge's end of the link.
        counts = Path("/sys/class/net", self.name, "statistics")
        return Traffic(*(int((counts / name).read_text()) for name in ("rx_bytes", "tx_bytes")))

    def _peers(self):
        return [self._network, *(host for host in self._network.hosts if host is not self)]

    def _create(self):
        self.folder.mkdir(parents=True)
        _ip(
            f"netns add {self.name}",
            f"link add {self.name} type veth peer name eth0 address {_mac(self)} netns {self.name}",
            f"link set {self.name} addrgenmode none",
            f"link set {self.name} master {self._network.name} up",
        )
        _ip(
            "link set lo up",
            "link set eth0 addrgenmode none",
            "link set eth0 up",
            f"address add {self.address}/24 dev eth0",
            # Shared ports are looked up before the host's own addresses.
            "rule add priority 2 table local",
            "rule delete priority 0",
            f"route add {HOST} via {self._network.address} src {self.address} table {_SHARED_ROUTES}",
            on=self,
        )
        self.run(["sh", "-c", "cd /proc/sys/net/ipv4/conf/eth0 && echo 1 | tee route_localnet accept_local"])


class Network:
    def __init__(self, number, count, folder):
        self.name, self.subnet, self.folder = _bridge(number), _SUBNET.format(number), Path(folder)
        self.address, self.names = f"{self.subnet}.1", self.folder / f"{self.name}.names"
        self.hosts = [Host(self, number + 1) for number in range(count)]
        self.started = []
        self._link, self._ip_options = self.name, []

    def share(self, *servers):
        """Let the hosts reach servers on this machine's loopback, each a port or a text that ends in one.

        They keep their address, 127.0.0.1:PORT, which the mock Kafka broker insists on. The packets are
        routed over each host's link, with nothing in between to answer for a server that is cut off.
        """
        ports = [re.search(r"\d+$", str(server))[0] for server in servers]
        for host in self.hosts:
            rule = "rule add priority 1 iif lo to {} ipproto tcp dport {} table {}"
            _ip(*(rule.format(HOST, port, _SHARED_ROUTES) for port in ports), on=host)

    def _create(self):
        _ip(
            f"link set {self.name} addrgenmode none",
            f"link set {self.name} address {_mac(self)} up",
            f"address add {self.address}/24 dev {self.name}",
        )
        Path("/proc/sys/net/ipv4/conf", self.name, "route_localnet").write_text("1")
        self.folder.mkdir(parents=True, exist_ok=True)
        names = [f"{HOST} localhost", *(f"{host.address} {host.name}" for host in self.hosts)]
        self.names.write_text("\n".join(names) + "\n")
        for host in self.hosts:
            host._create()
        for host in self.hosts:
            host.restore()


@contextmanager
def network(count, folder):
    """A `Network` of `count` hosts, whose folders are made in `folder`."""
    if os.geteuid() != 0:
        raise MissingProgramError("only root can make network namespaces")
    made = Network(_claim_bridge(), count, folder)
    command = ["sh", "-c", _JANITOR, "sh", made.name, *(host.name for host in made.hosts)]
    janitor = subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )
    try:
        made._create()
        yield made
    finally:
        janitor.communicate(b"\n")
        for process in made.started:
            process.wait()


def _claim_bridge():
    """A number that no other test has: of two that add a link of one name, one fails."""
    for number in range(256):
        command = [program("ip"), "link", "add", _bridge(number), "type", "bridge"]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})
        if done.returncode == 0:
            return number
        if "exists" not in done.stderr:
            break
    raise MissingProgramError(f"ip cannot add a bridge here: {done.stderr.strip()}")


def _bridge(number):
    return f"warmrank{number}"


def _mac(end):
    return "02:00:" + ":".join(f"{int(part):02x}" for part in end.address.split("."))


def _direct(sender, receiver, mac):
    """With fixed neighbours there is no ARP, whose failure would tell the sender of a cut."""
    _ip(f"neighbour replace {receiver.address} lladdr {mac} dev {sender._link} nud permanent", on=sender)


def _ip(*lines, on=None):
    command = [program("ip"), *(on._ip_options if on else []), "-batch", "-"]
    done = subprocess.run(command, input="\n".join(lines) + "\n", capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"ip failed on {lines}: {done.stderr}")
