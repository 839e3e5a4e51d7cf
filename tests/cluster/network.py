"""Machines made of Linux namespaces, on a bridge that leads nowhere else.

Each has its own network, host name, /etc/hosts and processes. As on Debian, its own name resolves
to 127.0.1.1. Run as a program, this file enters a machine and starts a command there.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from pyroute2 import IPRoute

MACHINES = 3
INHERITED = ["PATH", "PYTHONPATH", "PYTHONNOUSERSITE"]
MS_BIND = 0x1000
PR_SET_PDEATHSIG = 1
IFA_F_NODAD = 2
libc = ctypes.CDLL(None, use_errno=True)


# Both ranges are reserved for documentation.
def ipv4(index: int) -> str:
    return f"192.0.2.{index + 1}"


def ipv6(index: int) -> str:
    return f"2001:db8::{index + 1}"


def isolate() -> None:
    """Moves this process into an empty network with one bridge. It must have no threads yet."""
    user, group = os.getuid(), os.getgid()
    try:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    except OSError as error:
        sys.exit(f"FAILED: this test needs user and network namespaces: {error}")
    with IPRoute() as links:
        links.link("add", ifname="bridge", kind="bridge", state="up")


def plug_in(index: int) -> int:
    """Makes the network of a machine, and returns its namespace's descriptor."""
    outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    os.unshare(os.CLONE_NEWNET)
    inside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    with IPRoute() as links:
        # A replacement keeps the hardware address, so the others' ARP caches stay right.
        links.link(
            "add",
            ifname="eth0",
            kind="veth",
            address=f"02:00:00:00:00:{index + 1:02x}",
            peer={"ifname": f"port{index}", "net_ns_fd": outside},
        )
        (card,) = links.link_lookup(ifname="eth0")
        links.addr("add", index=card, address=ipv4(index), prefixlen=24)
        links.addr("add", index=card, address=ipv6(index), prefixlen=64, flags=IFA_F_NODAD)
        for name in ("lo", "eth0"):
            links.link("set", ifname=name, state="up")
    os.setns(outside, os.CLONE_NEWNET)
    os.close(outside)
    with IPRoute() as links:
        (bridge,) = links.link_lookup(ifname="bridge")
        links.link("set", ifname=f"port{index}", master=bridge, state="up")
    return inside


class Machine:
    """The machine node<index>, which runs one command and writes its output to `log`."""

    def __init__(self, index: int, log: Path, command: list[str], variables: dict[str, str]):
        self.index = index
        self.log = log
        network = plug_in(index)
        environment = {name: os.environ[name] for name in INHERITED}
        environment.update(variables, OMP_NUM_THREADS="1", TMPDIR=str(log.parent))
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, __file__, str(index), str(network), str(log), *command],
                env=environment,
                stdout=output,
                stderr=output,
                pass_fds=[network],
            )
        self.network: int | None = network

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def await_output(self, text: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while text not in self.output():
            running = self.process.poll() is None and time.monotonic() < deadline
            assert running, f"{self.log.name} lacks '{text}'"
            time.sleep(0.05)

    def fence(self) -> None:
        """Parts it from the other fenced machines, as a firewall that drops packets would."""
        with IPRoute() as links:
            (port,) = links.link_lookup(ifname=f"port{self.index}")
            links.brport("set", index=port, isolated=1)

    def cut_power(self) -> None:
        """Unplugs it first, so that the others get no word of it."""
        if self.network is None:
            return
        with IPRoute() as links:
            links.link("del", ifname=f"port{self.index}")
        self.process.kill()
        self.process.wait()
        os.close(self.network)
        self.network = None


def cover(target: str, source: Path) -> None:
    if libc.mount(bytes(source), target.encode(), None, ctypes.c_ulong(MS_BIND), None) != 0:
        raise OSError(ctypes.get_errno(), f"cannot mount over {target}")


def enter(index: int, network: int, log: Path, command: list[str]) -> None:
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.setns(network, os.CLONE_NEWNET)
    os.unshare(os.CLONE_NEWUTS | os.CLONE_NEWNS | os.CLONE_NEWPID)
    socket.sethostname(f"node{index}")
    etc = log.with_suffix(".etc")
    (etc / "empty").mkdir(parents=True)
    names = [f"{'127.0.1.1' if i == index else ipv4(i)} node{i}\n" for i in range(MACHINES)]
    (etc / "hosts").write_text("127.0.0.1 localhost\n" + "".join(names))
    (etc / "nsswitch.conf").write_text("hosts: files\n")
    cover("/etc/hosts", etc / "hosts")
    # OpenMP keeps a file there under the process's id, which is the same on every machine.
    (etc / "shm").mkdir()
    cover("/dev/shm", etc / "shm")
    # No name may be looked up through a service of the real machine.
    for target, source in (("/etc/nsswitch.conf", "nsswitch.conf"), ("/var/run/nscd", "empty")):
        if os.path.exists(target):
            cover(target, etc / source)

    # The child is the machine's first process, and all the others end with it.
    child = os.fork()
    if child == 0:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.execvp(command[0], command)
    os._exit(0 if os.waitpid(child, 0)[1] == 0 else 1)


if __name__ == "__main__":
    enter(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
