# SPDX-License-Identifier: BSD-3-Clause
"""What the system suites share."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
UROCE = BUILD / "uroce"
# The build's target that holds the measuring commands. It takes the same arguments as uroce.
BENCH = "apps/uroce-bench"
# In seconds. Only a hang takes this long, since no test measures speed.
TIMEOUT = 240
IS_ROOT = os.geteuid() == 0
# In MPI_Finalize, Open MPI flushes its windows' QPs though their peers may have been destroyed.
LAST_FLUSH = r"uroce: QP \w+ is in error: its WRITE of 0 bytes .*: the peer did not answer.*"


def as_user(uid):
    """The prefix with which root runs a command as that user, in the group nogroup."""
    return f"setpriv --reuid {uid} --regid 65534 --clear-groups --inh-caps=-all".split()


def run(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          timeout=TIMEOUT, **options)


def output(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def started(*command, **options):
    """Starts a command in a process group of its own, and kills the whole group afterwards."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0,
                          start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition):
    give_up = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def read_line(process):
    """The program's next line of output. If it has exited, fails with its standard error."""
    line = process.stdout.readline().decode()
    assert line, process.communicate(timeout=TIMEOUT)[1].decode()[-2000:]
    return line.strip()


def descriptors(process):
    return len(os.listdir(f"/proc/{process.pid}/fd"))


class Load:
    """The verified traffic of programs/load.c, from one host to another or to itself."""

    def __init__(self, near, far, options="--qps 4 --size 5000 --mix read,write,send,atomic"):
        meeting = near.home / f"meeting-{uuid.uuid4()}"
        self.server = far.start(f"uroce run -- load server {meeting} {options}")
        self.client = near.start(f"uroce run -- load client {meeting} {options}")
        read_line(self.client)

    @staticmethod
    def rounds(line):
        report = json.loads(line)
        assert report["failures"] == 0, report
        return report["rounds"]

    def progress(self):
        self.client.send_signal(signal.SIGUSR1)
        return self.rounds(read_line(self.client))

    def advance(self, rounds=20):
        """Waits until every QP has completed that many more requests. None may have failed."""
        goal = self.progress() + rounds
        wait_until(lambda: self.progress() >= goal)

    def finish(self):
        """Waits for the end, and returns how many requests the slowest QP has completed."""
        text, errors = self.client.communicate(timeout=TIMEOUT)
        assert text, errors.decode()[-2000:]
        rounds = self.rounds(text.splitlines()[-1])
        errors += self.server.communicate(timeout=TIMEOUT)[1]
        assert (self.client.returncode, self.server.returncode, errors) == (0, 0, b"")
        return rounds

    def stop(self):
        self.client.terminate()
        self.finish()


def check_mpi(host, compiler, launcher, **env):
    """Collectives and both kinds of window, on four ranks. Each sends 800,000 bytes or more."""
    output(compiler, "-x", "c", ROOT / "dts/programs/windows.mpi", "-x", "none",
           "-o", host.home / "windows", env={**os.environ, **env})
    for job in "collectives", "allocated", "given":
        before = host.packets()
        text = host.job(f"{launcher} -n 4 ./windows {job}", **env)
        assert "".join(re.sub(LAST_FLUSH, "", text).split()) == "right" * 4, text
        assert host.packets() - before >= 4 * 800000 // 4096


def join(near, far, name, network):
    near.sh(f"ip link add {name} numrxqueues 4 numtxqueues 4 type veth"
            f" peer {name} numrxqueues 4 numtxqueues 4 netns {far.pid}")
    for number, host in enumerate([near, far], 1):
        host.sh(f"ethtool -L {name} rx 4 tx 4; ip link set {name} up;"
                f"ip address add 10.0.{network}.{number}/24 dev {name};"
                f"ip address add fd0{network}::{number}/64 dev {name} nodad")
    wait_until(lambda: all("state UP" in host.sh(f"ip link show {name}") for host in (near, far)))


def with_bug(program, path, old, new, directory, *more):
    """Builds `program` again from a changed copy of one source file. `more` are (old, new) too."""
    source = (ROOT / path).read_text()
    for right, wrong in (old, new), *more:
        assert source.count(right) == 1
        source = source.replace(right, wrong)
    (directory / "planted.c").write_text(source)
    command = next(shlex.split(entry["command"])
                   for entry in json.loads((BUILD / "compile_commands.json").read_text())
                   if entry["file"].endswith(path))
    output(*command[:command.index("-MD")], "-w", "-O1", "-o", directory / "planted.o",
           "-c", directory / "planted.c", cwd=BUILD)
    link = shlex.split(output("ninja", "-t", "commands", "-s", program, cwd=BUILD))
    # The planted object comes first, so the linker does not take the original from an archive.
    # If the original is one of the program's own objects, it is left out.
    rest = [word for word in link[3:] if not word.endswith(path.replace("/", "_") + ".o")]
    output(link[0], "-o", directory / "program", directory / "planted.o", *rest, cwd=BUILD)
    return directory / "program"


def perf(arguments, *more, **options):
    return json.loads(output(UROCE, "perf", *arguments.split(), *more, "--json", **options))


def tshark(path, fields):
    """One dictionary for each frame, of the fields that it has."""
    # These dissectors would mistake some payloads for their own protocols' messages.
    dissectors = ["rpcordma", "smb_direct", "infiniband_sdp", "iser", "nvme-rdma", "lnet", "smc",
                  "fcoib"]
    text = output("tshark", "-r", path, "-T", "fields", "-E", "occurrence=f",
                  "-o", "ip.check_checksum:TRUE",
                  *[f"--disable-protocol={name}" for name in dissectors],
                  *[f"-e{field}" for field in fields])
    return [{field: value for field, value in zip(fields, line.split("\t")) if value}
            for line in text.splitlines()]
