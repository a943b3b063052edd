# SPDX-License-Identifier: BSD-3-Clause
"""Completion, asynchronous and connection manager events: order, number, descriptors and waits."""

import resource
from pathlib import Path

import pytest

from support import IS_ROOT, as_user

pytestmark = pytest.mark.programs

each_kind = pytest.mark.parametrize("kind", ["cm", "completion", "async"])
WAITS = ["ibv_get_async_event", "ibv_get_cq_event", "rdma_get_cm_event"]


@pytest.mark.parametrize("job", ["order_of_ids", "order_in_connections"])
def test_order_is_kept_while_another_thread_destroys_ids(served, job):
    served.job(f"cm_events {job}")


@each_kind
def test_thousands_of_unread_events_are_all_kept(served, kind):
    served.job(f"events unread_{kind}_events 0")


@each_kind
def test_they_are_kept_too_when_the_user_holds_many_channels(host, kind):
    # Past this many pipes of 16 pages, Linux gives an ordinary user only small ones.
    channels = max(1100, int(Path("/proc/sys/fs/pipe-user-pages-soft").read_text()) // 16 + 50)
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 5 * channels:
        pytest.skip(f"{channels} channels need a higher 'ulimit -Hn'")
    if IS_ROOT:
        host.user = as_user(60010)
    host.serve(XDG_RUNTIME_DIR=str(host.home))
    host.job(f"events unread_{kind}_events {channels}")


@pytest.mark.parametrize("job", ["events destroyed_cq", "events destroyed_qp",
                                 "cm_events destroyed_id", "cm_events destroyed_listener"])
def test_a_descriptor_is_readable_only_for_events_that_can_be_taken(served, job):
    served.job(job)


@pytest.mark.parametrize("job", ["migrated_ids", "migrated_connection", "migrated_listener"])
def test_unread_events_migrate_with_their_id_in_order(served, job):
    served.job(f"cm_events {job}")


def test_migration_waits_for_events_that_are_out(served):
    served.job("cm_events migration_waits")


@pytest.mark.parametrize("call", WAITS)
def test_a_waiting_thread_stays_asleep_when_all_is_destroyed(served, call):
    served.job(f"waiting destroyed_in_turn {call}")


@pytest.mark.parametrize("call", WAITS[:2])
def test_a_waiting_thread_stays_asleep_when_the_device_is_closed(served, call):
    served.job(f"waiting closed_at_once {call}")


@pytest.mark.parametrize("call", WAITS)
def test_a_signal_ends_a_wait_unless_its_handler_restarts_calls(served, call):
    served.job(f"waiting interrupted {call}")
