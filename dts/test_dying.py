# SPDX-License-Identifier: BSD-3-Clause
"""Signals and dead peers."""

import contextlib
import os
import select
import signal
from pathlib import Path

import pytest

from support import BUILD, TIMEOUT, UROCE, started, wait_until

pytestmark = pytest.mark.slow


def status_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return ["Z"] + ["0"] * 20


def busy_ends(parent):
    """The two children, once each has spent more CPU time than starting up takes."""
    def children():
        return sorted(int(path.name) for path in Path("/proc").glob("[0-9]*")
                      if int(status_of(path.name)[1]) == parent.pid)

    wait_until(lambda: [int(status_of(pid)[11]) > 20 for pid in children()] == [True, True])
    return children()


def all_gone(pids):
    return all(status_of(pid)[0] == "Z" for pid in pids)


ENDLESS = (UROCE, "perf", "write", "--seconds", "86400")


@pytest.mark.parametrize("number, send", [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill),
                                          (signal.SIGKILL, os.kill)])
def test_a_signal_ends_all_three_processes(number, send):
    with started(*ENDLESS) as parent:
        ends = busy_ends(parent)
        send(parent.pid, number)
        assert parent.communicate(timeout=TIMEOUT) == (b"", b"")
        assert parent.returncode == -number
        wait_until(lambda: all_gone(ends))


@pytest.mark.parametrize("which, number, words", [
    (0, signal.SIGKILL, [b"died: Killed", b"has gone"]),
    (1, signal.SIGKILL, [b"died: Killed", b"has gone"]),
    (1, signal.SIGSTOP, [b"did not answer"])])
def test_a_dead_or_stopped_end_fails_the_run(which, number, words):
    with started(*ENDLESS) as parent:
        ends = busy_ends(parent)
        os.kill(ends[which], number)
        _, errors = parent.communicate(timeout=TIMEOUT)
        assert parent.returncode == 1 and any(word in errors for word in words), errors
        assert all_gone(ends)


def next_line(process):
    assert select.select([process.stdout], [], [], TIMEOUT)[0]
    return process.stdout.readline()


@pytest.mark.parametrize("survivor_serves", [True, False])
def test_memif_survives_its_peer_being_killed_in_mid_burst(survivor_serves):
    flood = (BUILD / "dts/flood", f"memif:dying{os.getpid()}")

    def is_listening():
        return f"/dying{os.getpid()}\n" in Path("/proc/net/unix").read_text()

    with contextlib.ExitStack() as stack:
        first = stack.enter_context(started(*flood))
        wait_until(is_listening)
        second = stack.enter_context(started(*flood))
        survivor, peer = (first, second) if survivor_serves else (second, first)
        for _ in range(20):
            assert next_line(survivor) == b"flowing\n"
            peer.kill()
            assert next_line(survivor) == b"down\n"
            peer.wait()
            peer = stack.enter_context(started(*flood))
        assert survivor.poll() is None
