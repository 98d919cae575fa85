"""The private network of an isolated job: a switch, a cable to each node, and a way out."""

import contextlib
import ipaddress
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import psutil

from jobs.local._isolation.holder import IsolationError, entering, holding, program, run

INTERFACE = "eth0"  # a node's end of its cable
SWITCH_INTERFACE = "switch"
MOST_NODES = 240
# With this propagation, what the host mounts on demand, such as a home on NFS, still appears.
OWN_MOUNTS = ("--mount", "--propagation=slave")
_FIRST_NODE = 10  # Below it are the switch, and slirp4netns's gateway and name server.
# These are reserved for documentation (RFC 5737), so they hide no real network from a node.
_SUBNETS = ("198.51.100.0/24", "203.0.113.0/24", "192.0.2.0/24")
_SEND_A_SOCKET = """
import socket, sys
new = socket.socket()
socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"."], [new.fileno()])
"""


def host_name(node: int) -> str:
    return f"node-{node}"


@dataclass
class Network:
    """A switch, in a user namespace in which we are root and so may set up networks and mounts."""

    switch: psutil.Process  # its holder
    subnet: ipaddress.IPv4Network
    why_offline: str | None = None

    @property
    def switch_address(self) -> str:
        return str(self.subnet[1])

    @property
    def name_server(self) -> str:
        return str(self.subnet[3])

    def address_of(self, node: int) -> str:
        return str(self.subnet[_FIRST_NODE + node])

    def on_switch(self) -> list[str]:
        """Return the start of a command that runs as root on the switch, with the host's files."""
        return entering(self.switch, "user", "net")

    def among_mounts(self) -> list[str]:
        """Return the start of a command that runs as root where the nodes' mounts are prepared."""
        return entering(self.switch, "user", "mount")

    def connect(self, node: int, holder: psutil.Process, link: int | None) -> None:
        """Lay a cable to a node. `link` limits the bits a second in each direction."""
        port, on_switch = f"port{node}", self.on_switch()
        on_node = [*on_switch, *entering(holder, "net")]
        _configure(
            on_switch,
            f"link add {port} type veth peer name {INTERFACE} netns {holder.pid}",
            f"link set {port} master {SWITCH_INTERFACE} up",
        )
        _configure(
            on_node,
            "link set lo up",
            f"address add {self.address_of(node)}/{self.subnet.prefixlen} dev {INTERFACE}",
            f"link set {INTERFACE} up",
            *([] if self.why_offline else [f"route add default via {self.subnet[2]}"]),
        )
        if link:
            _limit(on_switch, port, link)
            _limit(on_node, INTERFACE, link)

    def new_socket(self) -> socket.socket:
        """Return a TCP socket on the switch. A socket stays in the network where it was made."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            send = [sys.executable, "-I", "-S", "-c", _SEND_A_SOCKET, str(theirs.fileno())]
            run([*self.on_switch(), *send], descriptors=[theirs.fileno()])
            (descriptor,) = socket.recv_fds(ours, 1, 1)[1]
        os.set_inheritable(descriptor, False)
        return socket.socket(fileno=descriptor)


@contextlib.contextmanager
def private_network(env: Mapping[str, str]) -> Iterator[Network]:
    """Make a network for the block, with a way out if one works. Its processes get `env`."""
    with contextlib.ExitStack() as stack:
        unshare = [program("unshare"), "--user", "--map-root-user", "--net", *OWN_MOUNTS, "--"]
        network = Network(stack.enter_context(holding(unshare, env)), free_subnet(_own_addresses()))
        address = f"{network.switch_address}/{network.subnet.prefixlen}"
        _configure(
            network.on_switch(),
            "link set lo up",
            f"link add {SWITCH_INTERFACE} type bridge",
            f"address add {address} dev {SWITCH_INTERFACE}",
            f"link set {SWITCH_INTERFACE} up",
        )
        try:
            stack.enter_context(_way_out(network, env))
        except IsolationError as error:
            network.why_offline = str(error)
        yield network


def free_subnet(taken: Iterable[str]) -> ipaddress.IPv4Network:
    """Return a subnet that has none of these addresses, as some sandboxes do use reserved ones."""
    addresses = list(map(ipaddress.IPv4Address, taken))
    subnets = map(ipaddress.IPv4Network, _SUBNETS)
    return min(subnets, key=lambda subnet: any(address in subnet for address in addresses))


def _own_addresses() -> list[str]:
    found = (each for interface in psutil.net_if_addrs().values() for each in interface)
    return [each.address for each in found if each.family == socket.AF_INET]


@contextlib.contextmanager
def _way_out(network: Network, env: Mapping[str, str]) -> Iterator[None]:
    """Plug slirp4netns into the switch. It carries traffic to all but the host's loopback."""
    command = [program("slirp4netns"), f"--cidr={network.subnet}", "--disable-host-loopback"]
    command += ["--exit-fd=0"]  # It ends when its input closes, as a holder does.
    reader, writer = os.pipe()
    with contextlib.ExitStack() as stack:
        ready = stack.enter_context(os.fdopen(reader, "rb"))
        with os.fdopen(writer, "wb"):
            log = stack.enter_context(tempfile.TemporaryFile())
            slirp = subprocess.Popen(
                [*command, f"--ready-fd={writer}", str(network.switch.pid), "outside"],
                cwd="/",
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
                pass_fds=[writer],
            )
        stack.enter_context(slirp)
        stack.callback(slirp.kill)
        if not ready.read(1):
            log.seek(0)
            raise IsolationError.saying(b"slirp4netns failed with " + log.readline())
        _configure(network.on_switch(), f"link set outside master {SWITCH_INTERFACE} up")
        yield


def _configure(place: list[str], *lines: str) -> None:
    run([*place, program("ip"), "-batch", "-"], "".join(f"{line}\n" for line in lines))


def _limit(place: list[str], interface: str, bits: int) -> None:
    """Limit what leaves by an interface, with a token bucket."""
    burst = max(bits // 8 // 250, 16 * 1024)  # the bytes of one tick of a kernel at 250 Hz
    queue = min(25 * burst, 2**30)
    bucket = ["tbf", "rate", f"{bits}bit", "burst", str(burst), "limit", str(queue)]
    run([*place, program("tc"), "qdisc", "add", "dev", interface, "root", *bucket])
