"""Hosts on one machine: a network and a host name each, joined by a bridge.

Everything lives in a user namespace of its own, so it needs no privilege and touches none of the
machine's interfaces.
"""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

from harness import SPILLWAY

AS_ROOT = ["unshare", "--user", "--map-root-user"]


def can_run(*words):
    return (
        bool(shutil.which(words[0])) and not subprocess.run(words, capture_output=True).returncode
    )


def can_make_hosts():
    links = "ip link add switch type bridge && ip link add one type veth peer name two"
    return can_run(*AS_ROOT, "--net", "--uts", "sh", "-c", links)


class Hosts(contextlib.ExitStack):
    def __init__(self, names, folder, linger=0):
        """The remote shell stays for `linger` seconds after its command has ended."""
        super().__init__()
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        self.pids = {"switch": self._hold([*AS_ROOT, "--net", "--uts"])}
        self.shell("switch", "ip link add switch type bridge && ip link set switch up")
        for name, address in self.addresses.items():
            self.pids[name] = self._hold([*self.enter("switch"), "unshare", "--net", "--uts"])
            self.shell(
                "switch",
                f"ip link add to-{name} type veth peer name eth0 netns {self.pids[name]}"
                f" && ip link set to-{name} master switch up",
            )
            self.shell(
                name,
                f"hostname {name} && ip link set lo up"
                f" && ip address add {address}/24 dev eth0 && ip link set eth0 up",
            )
        self.callback(self._kill_stragglers)

        # What mpirun uses in place of ssh.
        cases = "".join(f"{self.addresses[name]}) pid={self.pids[name]};; " for name in names)
        self.agent = folder / "enter-host"
        enter = 'nsenter -t $pid -n -u sh -c "$*"'
        run = f"{enter}\nexec sleep {linger}" if linger else f"exec {enter}"
        self.agent.write_text(f"#!/bin/sh\ncase $1 in {cases}esac\nshift\n{run}\n")
        self.agent.chmod(0o755)

    def _hold(self, unshare):
        """Keeps namespaces alive with a process that ends when its stdin closes."""
        holder = self.enter_context(
            subprocess.Popen(
                [*unshare, "sh", "-c", "echo; exec cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        assert holder.stdout.readline(), "the namespaces could not be made"
        return holder.pid

    def enter(self, name):
        return [
            "nsenter",
            f"--target={self.pids[name]}",
            "-U",
            "--preserve-credentials",
            "-n",
            "-u",
        ]

    def shell(self, name, script):
        return subprocess.check_output([*self.enter(name), "sh", "-c", script], text=True)

    def mpirun(self, args_by_host):
        """One rank on each host, with arguments of its own. The first host runs mpirun."""
        words = [*self.enter(next(iter(args_by_host))), "mpirun", "--allow-run-as-root"]
        words += ["--bind-to", "none", "--mca", "plm_rsh_agent", self.agent]
        words += ["--mca", "plm_rsh_no_tree_spawn", 1, "--mca", "btl", "self,tcp"]
        # Daemons that share a machine would also share the file that maps its topology.
        words += ["--mca", "rtc", "^hwloc"]
        for name, args in args_by_host.items():
            words += ["-np", 1, "--host", self.addresses[name], SPILLWAY, *args, ":"]
        return [str(word) for word in words[:-1]]

    def cut(self, name):
        """Silently drops all that the host sends and is sent."""
        self.shell("switch", f"ip link set to-{name} nomaster")

    def bytes_sent(self, name):
        counters = Path(f"/proc/{self.pids[name]}/net/dev").read_text().split("eth0:")[1]
        return int(counters.split()[8])

    def processes(self):
        """Whatever runs on the hosts, other than what keeps them alive."""
        networks = {os.readlink(f"/proc/{pid}/ns/net") for pid in self.pids.values()}
        found = set()
        for link in Path("/proc").glob("[0-9]*/ns/net"):
            with contextlib.suppress(OSError):
                if os.readlink(link) in networks:
                    found.add(int(link.parts[2]))
        return found - set(self.pids.values())

    def _kill_stragglers(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
