# SPDX-License-Identifier: BSD-3-Clause
"""The libraries as guests in a process: fork, cancellation, loading, descriptors and memory."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.programs

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


@pytest.mark.parametrize("job", ["child_opens_its_own", "child_cleans_up"])
def test_fork_while_other_threads_use_the_libraries(served, job):
    served.job(f"forks {job}")


@pytest.mark.parametrize("activity", [
    "posts", "polls", "registers", "makes_objects", "opens", "makes_ids", "awaits_cq_event",
    "awaits_async_event", "awaits_cm_event"])
def test_a_cancelled_thread_leaves_no_lock_held(served, activity):
    served.job(f"cancels while_it {activity}")


def test_nor_does_one_that_was_waiting_to_destroy_an_object(served):
    served.job("cancels while_it_destroys")


@pytest.mark.parametrize("library", ["ibverbs", "rdmacm", "uroce"])
def test_loading_and_unloading_leaks_no_descriptors_and_fork_still_works(served, library):
    served.job(f"plugins {library}")


def test_an_open_device_works_in_an_empty_root(host):
    host.user = []
    host.serve()
    host.job("detaching changes_root")


@pytest.mark.parametrize("kind", ["files", "sockets"])
def test_descriptors_that_the_program_closed_and_used_again_are_left_alone(served, kind):
    served.job(f"detaching closes_all_descriptors {kind}")


def test_a_program_may_close_its_standard_descriptors(served):
    served.job("detaching closes_standard_descriptors")


def test_a_run_may_start_without_them(host):
    host.run("sh -c 'exec uroce run -- detaching closes_standard_descriptors <&- >&- 2>&-'")


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="this kernel does not count reads")
def test_registration_does_not_read_the_list_of_mappings(served):
    served.job("objects among_many_mappings")


def test_a_range_that_lacks_a_page_or_the_rights_is_refused(served):
    served.job("objects unusable_ranges")


def test_destroyed_rings_give_their_quota_to_rings_of_any_size(served):
    served.job("objects rings_of_other_sizes")


@pytest.mark.skipif(YAMA.exists() and YAMA.read_text() != "0\n",
                    reason="under Yama the daemon cannot copy unless it is named")
def test_no_tracer_is_named_when_the_daemon_needs_none(served):
    served.job("tracer names_none")


def test_ibv_init_ah_from_wc_fails_with_minus_one(served):
    served.job("objects ah_from_bad_wc")


def test_port_events_have_names(served):
    served.job("objects port_event_names")
