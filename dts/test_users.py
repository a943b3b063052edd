# SPDX-License-Identifier: BSD-3-Clause
"""A daemon that several users share, and what its operator meets."""

import re
import resource

import pytest

from support import IS_ROOT, TIMEOUT, as_user, read_line

pytestmark = pytest.mark.programs

MEMBER, OTHER_MEMBER, ROOT = as_user(60001), as_user(60002), []


@pytest.fixture
def service(host):
    """A host with root's daemon, which is open to the members' group."""
    if not IS_ROOT:
        pytest.skip("only root can be several users")
    daemon = host.serve("--group nogroup", user=ROOT)
    yield host
    host.stop(daemon)


def check_room_for_others(host):
    for user in OTHER_MEMBER, ROOT:
        host.job("member modest 1024", user=user)


def test_a_member_may_not_lose_everyones_packets(service):
    text = service.run("uroce run --loss 100% -- echo started", 1, user=MEMBER)
    assert "only root and the daemon's own user" in text and "started" not in text
    service.job("member modest 1", user=MEMBER)
    assert service.run("uroce run --loss 1% -- echo started", user=ROOT) == "started\n"


@pytest.mark.parametrize("user, qkey, result", [
    (MEMBER, 0x80010000, "EPERM"), (MEMBER, 0x80000001, "EPERM"), (MEMBER, 0x7fffffff, "set"),
    (ROOT, 0x80010000, "set")], ids=["gsi", "controlled", "ordinary", "root"])
def test_a_controlled_qkey_is_only_for_root(service, user, qkey, result):
    assert service.job(f"member qkey {qkey}", user=user).split() == [result, result]


def test_silent_sockets_lock_nobody_out(service):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048:
        pytest.skip("this needs a higher 'ulimit -Hn'")
    assert read_line(service.start("member silent", user=MEMBER)) == "connected"
    check_room_for_others(service)


@pytest.mark.parametrize("what", ["connections", "qps",
                                  pytest.param("blocks", marks=pytest.mark.engine("daemon"))])
def test_a_member_that_takes_all_it_can_is_told_why_and_leaves_room(service, what):
    def take():
        member = service.start(f"member takes_{what}", user=MEMBER)
        count, *rejection = read_line(member).split(" ", 2)
        return int(count), rejection

    count, rejection = take()
    assert count > 0
    # One process has too few addresses to use up the daemon's.
    if rejection == ["unrefused"]:
        _, rejection = take()
    check_room_for_others(service)
    error, reason = rejection
    assert error in ("ENOMEM", "EUSERS", "EMFILE", "EDQUOT")
    assert re.search("limit|quota|at most", reason)


def test_a_killed_daemon_on_a_real_port_is_not_replaced_by_a_local_one(hosts):
    near, _ = hosts
    daemon = near.serve("--port af_packet:wire")
    daemon.kill()
    daemon.wait(TIMEOUT)
    for _ in range(2):
        text = near.run("uroce run -- echo started", 1)
        assert "af_packet:wire" in text and "started\n" not in text.splitlines(True)
        assert not near.is_served()
    daemon = near.serve("--port af_packet:wire")
    assert "10.0.0.1" in near.job("ibv_devinfo -v")
    # After a daemon was stopped on purpose, another may take its socket.
    near.stop(daemon)
    near.job("member modest 1")


def test_a_killed_local_daemon_is_replaced(host):
    daemon = host.serve()
    daemon.kill()
    daemon.wait(TIMEOUT)
    host.job("member modest 1")


def test_a_user_can_serve_though_another_owns_dpdks_directory(host):
    if not IS_ROOT:
        pytest.skip("only root can be several users")
    setup = "mkdir -p /tmp/dpdk; mount -t tmpfs -o mode=700 dpdk /tmp/dpdk;"
    daemon = host.serve(wrapper=["unshare", "-m", "sh", "-ec", f'{setup} exec "$@"', "sh"])
    host.job("member modest 1")
    host.stop(daemon)


def test_an_ending_daemon_spares_a_newer_daemons_socket(host):
    old = host.serve()
    for path in host.home.glob(f"{host.socket.name}*"):
        path.unlink()
    new = host.serve()
    files = {path: path.stat().st_ino for path in host.home.iterdir()}
    host.stop(old)
    assert {path: path.stat().st_ino for path in host.home.iterdir()} == files
    assert "another daemon" in host.run("uroce serve", 1)
    host.job("member modest 1")
    host.stop(new)
    assert not host.socket.exists()


def test_a_daemon_survives_a_block_beyond_its_limit_on_file_sizes(host):
    daemon = host.serve(wrapper=["prlimit", f"--fsize={1 << 30}"])
    host.job("member asks_too_much")
    host.job("member modest 1")
    host.stop(daemon)


@pytest.mark.parametrize("daemon", ["private", "served"])
@pytest.mark.parametrize("room", ["some", "none"])
def test_a_capture_on_a_full_disk_is_not_cut_short_in_silence(host, room, daemon):
    if daemon == "served":
        host.serve()
    setup = "mkdir disk; mount -t tmpfs -o size=64k,mode=777 disk disk;"
    if room == "none":
        setup += "head -c 64k /dev/zero >disk/filler;"
    # The program's WRITE alone is as large as the disk.
    run = host.start("uroce run --pcap disk/out.pcap -- sh -c 'member modest 1 && echo done'",
                     wrapper=["unshare", "-m", "sh", "-ec", f'{setup} exec "$@"', "sh"])
    text, errors = run.communicate(timeout=TIMEOUT)
    if text == b"done\n":
        assert b"the capture is incomplete" in errors
    else:
        assert room == "none" and run.returncode == 1 and b"No space left" in errors, errors
