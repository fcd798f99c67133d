"""Two hosts on one machine: namespaces with their own names and shared memory, and a veth pair.

`python two_hosts.py COMMAND...` runs the command on the first. It must itself be started in new
namespaces, as `launcher` does, so the machine's own network is never touched.
"""

import os
import shlex
import shutil
import subprocess
import sys
import uuid
from functools import cache
from pathlib import Path

NAMES, ADDRESSES, LINK = ("first", "second"), ("192.0.2.1", "192.0.2.2"), "wire0"
_KINDS = ["--net", "--uts", "--ipc", "--mount"]
_UNSHARE = ["unshare", *_KINDS]


def launcher():
    return [*_UNSHARE, sys.executable, __file__]


@cache
def are_possible():
    if not all(map(shutil.which, ("unshare", "nsenter", "ip", "mount"))):
        return False
    trial = "ip link add name one type veth peer name two && mount -t sysfs none /sys"
    result = subprocess.run([*_UNSHARE, "sh", "-c", trial], check=False, capture_output=True)
    return not result.returncode


def _namespaces(process):
    return {Path(f"/proc/{process}/ns/{kind}").readlink() for kind in ("net", "uts", "mnt")}


def main(command):
    if _namespaces("self") & _namespaces(os.getppid()):
        sys.exit("Start this in new namespaces.")
    folder = Path.cwd()
    lines = [f"{address} {name}" for address, name in zip(ADDRESSES, NAMES, strict=True)]
    (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
    # The second host lasts until its input is closed, which it is when this process ends.
    waiting = [*_UNSHARE, "sh", "-c", "echo ready; cat"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as second:
        second.stdout.readline()
        enter = ["nsenter", f"--target={second.pid}", *_KINDS, f"--wd={folder}"]
        joining = f"ip link add name {LINK} type veth peer name {LINK} netns {second.pid}"
        subprocess.run(joining.split(), check=True)
        for prefix, name, address in zip(([], enter), NAMES, ADDRESSES, strict=True):
            (folder / name).write_text(f"{uuid.uuid4()}\n")  # UCX tells hosts apart by this
            steps = [
                f"mount --bind {name} /proc/sys/kernel/random/boot_id",
                f"echo {name} > /proc/sys/kernel/hostname",
                "mount -t tmpfs none /dev/shm",
                "mount -t sysfs none /sys",  # where UCX looks for interfaces
                "mount --bind hosts /etc/hosts",
                f"ip address add {address}/24 dev {LINK}",
                f"ip link set {LINK} up",
                "ip link set lo up",
            ]
            subprocess.run([*prefix, "sh", "-ec", "\n".join(steps)], check=True)
        # Like ssh, it takes a host and a command, and passes on few variables.
        variables = f"PATH={os.environ['PATH']}", f"HOME={folder}"
        login = shlex.join([*enter, "env", "-i", *variables, "sh", "-c"])
        (agent := folder / "remote-shell").write_text(f'#!/bin/sh\nshift\nexec {login} "$*"\n')
        agent.chmod(0o700)
        return subprocess.call(command, env=os.environ | {"PRTE_MCA_plm_ssh_agent": str(agent)})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
