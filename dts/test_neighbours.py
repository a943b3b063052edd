# SPDX-License-Identifier: BSD-3-Clause
"""A program that would hold up the daemon holds up only itself."""

import signal

import pytest

from support import IS_ROOT, Load, descriptors, read_line, wait_until

pytestmark = pytest.mark.programs


def check_others_work(host, bystanders):
    """Traffic and atomics that were under way, and a new program's calls and connection."""
    bystanders.advance()
    host.job("member modest 1")
    bystanders.advance()


@pytest.mark.engine("daemon")
@pytest.mark.skipif(not IS_ROOT, reason="only root may hold up another process's page fault")
@pytest.mark.parametrize("end", ["served", "killed"])
@pytest.mark.parametrize("operation", ["write", "read", "atomic", "many"])
def test_an_endless_page_fault_stops_nobody_else(host, operation, end):
    host.user = []
    daemon = host.serve()
    bystanders = Load(host, host)
    before = descriptors(daemon)
    program = host.start(f"uroce run -- page_fault {operation}")
    if read_line(program) == "unsupported":
        pytest.skip("this system does not allow userfaultfd")
    check_others_work(host, bystanders)
    if end == "served":
        program.send_signal(signal.SIGUSR1)
        host.finish(program)
    else:
        program.kill()
        host.finish(program, -signal.SIGKILL)
    wait_until(lambda: descriptors(daemon) <= before)
    check_others_work(host, bystanders)
    bystanders.stop()
    host.stop(daemon)


def test_endless_doorbells_stop_nobody_else(host):
    daemon = host.serve()
    bystanders = Load(host, host)
    program = host.start("uroce run -- client rings_endlessly")
    assert read_line(program) == "ringing"
    check_others_work(host, bystanders)
    program.kill()
    host.finish(program, -signal.SIGKILL)
    check_others_work(host, bystanders)
    bystanders.stop()
    host.stop(daemon)


def test_a_request_does_not_wait_for_another_contexts_doorbells_to_end(served):
    served.job("client overtakes_doorbells")
