# SPDX-License-Identifier: BSD-3-Clause
"""'uroce lab', as an ordinary user: its hosts, its faults, and what it leaves behind."""

import json
import os
import re
import shlex
import signal
import types
import uuid
from pathlib import Path

import pytest

import roce
from support import IS_ROOT, ROOT, TIMEOUT, Load, output, read_line, tshark, wait_until
from test_json_keys import check


TRACES = "ip -o link; ls /dev/shm/uroce-lab 2>&1 || :; cat /etc/hosts || :"
RETRY_EXC = "the peer did not answer, and the retries ran out"


def load_between(near, far, options="--qps 4 --size 5000 --mix read,write,send,atomic"):
    return Load(near, far, f"{options} --memory {uuid.uuid4()}")


class Lab:
    """A lab that is up. `lab[2]` stands for h2 where a test needs a Host."""

    def __init__(self, host, options):
        self.host = host
        host.run(f"uroce lab up {options}")
        host.stack.callback(lambda: host.start("uroce lab down").wait(TIMEOUT))

    def __call__(self, command, status=0):
        return self.host.run(f"uroce lab {command}", status)

    def __getitem__(self, number):
        prefix = f"uroce lab exec {f'h{number}' if number else 'head'} -- "
        return types.SimpleNamespace(
            home=self.host.home, start=lambda command: self.host.start(prefix + command),
            run=lambda command, status=0: self.host.run(prefix + command, status),
            stat=lambda options="": json.loads(self.host.run(
                f"{prefix} uroce stat --json --interval 0.001 {options}")))

    def counter(self, name):
        return self[0].stat("--no-qps")["port"]["counters"][name]

    def serve(self, number):
        server = self[number].start("failover serve")
        assert read_line(server) == "listening"
        return server


@pytest.fixture
def user(host):
    """Root of a user namespace needs its capabilities to make another."""
    host.user = host.user if IS_ROOT else []
    return host


def processes_of(host):
    """Those that have the host's home in their environment, wherever their namespaces are."""
    def belongs(path):
        try:
            return f"HOME={host.home}\0".encode() in (path / "environ").read_bytes()
        except OSError:
            return False
    return [path for path in Path("/proc").glob("[0-9]*") if belongs(path)]


def test_each_host_has_its_own_name_addresses_and_devices(user):
    lab = Lab(user, "--hosts 3 --devices 2")
    assert lab[2].run("sh -c 'uname -n; ls /sys/class/net /sys/class/infiniband'").split() == (
        "h2 /sys/class/infiniband: uroce0 uroce1 /sys/class/net: eth0 eth1 lo".split())
    assert re.findall(r"198\S*", lab[2].run("ip address")) == ["198.18.0.2/24", "198.18.1.2/24"]
    assert lab[1].run("getent hosts h3").split() == ["198.18.0.3", "h3"]
    assert lab[3].run("sh -c 'cd /sys/class/infiniband/uroce1/ports/1;"
                      " cat gids/0 gid_attrs/ndevs/0'").split() == [
        "0000:0000:0000:0000:0000:ffff:c612:0103", "eth1"]
    assert lab[1].run("id -u") == user.run("id -u")
    assert "unreachable" in lab[1].run("ip route get 192.0.2.1", 2)
    assert lab[1].run("touch /dev/shm/mine") == ""
    assert "mine" not in lab[2].run("ls /dev/shm")


def test_exec_passes_on_streams_status_signals_and_surroundings(user):
    Lab(user, "")
    child = user.start("sh -c 'umask 027; echo in | ONE=\"a b\" uroce lab exec H1 sh -c \"cat;"
                       " echo \\$ONE; umask; pwd >&2; exit 7\"'")
    assert child.communicate(timeout=TIMEOUT) == (b"in\na b\n0027\n", f"{user.home}\n".encode())
    assert child.returncode == 7
    child = user.start("uroce lab exec h2 -- sh -c 'trap \"echo got; exit 3\" USR1; echo;"
                       " while :; do sleep 0.01; done'")
    read_line(child)
    child.send_signal(signal.SIGUSR1)
    assert user.finish(child, 3) == "got\n"
    user.run("uroce lab exec h2 -- sh -c 'kill -TERM $$'", -signal.SIGTERM)
    assert "cannot run absent" in user.run("uroce lab exec h2 -- absent", 127)
    assert user.run("uroce lab exec h1 -- uroce lab exec h2 -- uname -n") == "h2\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_program_ends_with_the_exec_that_started_it(user, number):
    Lab(user, "")
    child = user.start("uroce lab exec h1 -- sh -c 'sleep 1000 & echo; wait'")
    read_line(child)
    child.send_signal(number)
    # The pipe ends only when the shell and its child have both gone.
    assert child.communicate(timeout=TIMEOUT) == (b"", b"")


@pytest.mark.parametrize("ending", ["exit", "kill -9", "down"])
def test_nothing_is_left_behind(user, ending):
    before = user.sh(TRACES)
    script = "uroce lab exec h1 -- failover serve | { read line; echo; sleep 1000; } &"
    if ending == "down":
        user.run("uroce lab up")
        child = user.start(f"uroce lab exec head -- sh -c '{script} wait'")
    else:
        child = user.start(f"uroce lab run -- sh -c '{script} trap exit TERM; wait'")
    read_line(child)
    assert len(processes_of(user)) > 5
    if ending == "down":
        user.run("uroce lab down")
        assert "no lab is up" in user.run("uroce lab status", 1)
    else:
        child.send_signal(signal.SIGKILL if ending == "kill -9" else signal.SIGTERM)
    child.communicate(timeout=TIMEOUT)
    wait_until(lambda: processes_of(user) == [])
    assert os.listdir(user.home) == []
    assert user.sh(TRACES) == before


def test_the_daemons_death_is_named(user):
    script = "kill -9 $(grep -lx uroce-daemon /proc/*/comm | cut -d/ -f3); sleep 1000"
    assert "daemon has ended: Killed" in user.run(f"uroce lab run sh -c {shlex.quote(script)}", 1)


def test_it_says_what_is_needed_where_namespaces_are_forbidden(user):
    script = ("echo 0 > /proc/sys/user/max_user_namespaces;"
              " exec setpriv --bounding-set=-all --inh-caps=-all uroce lab run true")
    assert "user namespaces" in user.run(f"unshare -r sh -c {shlex.quote(script)}", 1)


@pytest.mark.skipif(not IS_ROOT, reason="only root can be a second user")
def test_another_user_cannot_enter_a_lab(user):
    Lab(user, "")
    script = ("import socket; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET);"
              " s.connect('\\0uroce-lab/65534'); print(s.recv(1))")
    assert user.run(f'/usr/bin/python3 -c "{script}"', user=[]) == "b''\n"


def test_bad_requests_name_the_cause_and_change_nothing(user):
    lab = Lab(user, "--hosts 3")
    lab("impair h1 h2 --loss 1% --delay-us 5 --gbps 2")
    lab("cut h3 --one-way")
    lab("kill h2")
    before = lab("status --json")
    check("lab status", json.loads(before))
    for command, status, words in [
            ("cut h1,h4", 1, "no host h4: the lab has h1 to h3"), ("cut one", 2, "no host 'one'"),
            ("kill h1,h2", 1, "h2 has been killed"), ("exec h2 -- true", 1, "h2 has been killed"),
            ("start h1", 1, "running already"), ("kill head", 1, "the head runs the lab"),
            ("cut h1 h1", 2, "both sides"), ("impair h1", 2, "give --loss"),
            ("heal --device uroce1", 1, "no uroce1"), ("up", 1, "up already"),
            ("run --hosts 64 true", 2, "from 1 to 63"), ("exec h1", 2, "command is missing")]:
        assert words in lab(command, status)
    assert "use 'uroce lab kill'" in lab[0].run("uroce tenant remove h1", 1)
    assert lab("status --json") == before
    lab("heal")
    assert lab("status").split() == (
        "h1 running 198.18.0.1 h2 killed 198.18.0.2 h3 running 198.18.0.3".split())


def test_a_client_fails_over_when_its_servers_host_is_killed(user):
    lab = Lab(user, "--hosts 3")
    first, _ = lab.serve(1), lab.serve(2)
    client = lab[3].start("failover use 198.18.0.1,198.18.0.2")
    assert read_line(client) == "using 198.18.0.1 on uroce0"
    lab("kill h1")
    assert "h1 has been killed" in user.finish(first, 137)
    assert client.communicate(timeout=TIMEOUT)[0].decode().splitlines() == [
        RETRY_EXC, "using 198.18.0.2 on uroce0", "success"]
    lab("start h1")
    lab.serve(1)
    assert "success" in lab[3].run("failover use 198.18.0.1")


def test_the_connection_manager_picks_the_rail_and_a_cut_can_be_of_one(user):
    lab = Lab(user, "--devices 2")
    server = lab.serve(1)
    client = lab[2].start("failover use 198.18.1.1,198.18.0.1")
    assert read_line(client) == "using 198.18.1.1 on uroce1"
    lab("cut h1 --device uroce1")
    assert client.communicate(timeout=TIMEOUT)[0].decode().splitlines() == [
        RETRY_EXC, "using 198.18.0.1 on uroce0", "success"]
    assert [read_line(server), read_line(server)] == ["accepted on uroce1", "accepted on uroce0"]


def test_a_partition_that_heals_within_the_retries_fails_no_qp(user):
    lab = Lab(user, "")
    load = load_between(lab[1], lab[2],
                        "--qps 16 --size 9000 --mix read,write,send,atomic --timeout 19")
    load.advance()
    lab("cut h1 h2")
    wait_until(lambda: lab.counter("drop_on_purpose") > 0)
    lab("heal")
    load.advance()
    load.stop()


def test_a_partition_that_lasts_fails_exactly_the_qps_that_cross_it(user):
    lab = Lab(user, "--hosts 4")
    options = "--qps 8 --size 9000 --mix read,write,send,atomic --timeout 14 --retry-cnt 5"
    inside = [load_between(lab[near], lab[far], options) for near, far in [(1, 2), (3, 4)]]
    across = [load_between(lab[near], lab[far], options) for near, far in [(1, 3), (4, 2)]]
    lab("cut h1,h2 h3,h4")
    for load in across:
        report = json.loads(load.client.communicate(timeout=TIMEOUT)[0].splitlines()[-1])
        assert (report["failures"], report["first_failure"]) == (8, RETRY_EXC)
    for load in inside:
        load.advance()
        load.stop()
    assert lab.counter("req_transport_retries_exceeded") == 16


def test_a_pulled_cable_is_a_port_event_and_a_cut_between_two_is_not(user):
    lab = Lab(user, "")
    watcher = lab[1].start("failover events")
    assert read_line(watcher) == "watching"
    lab("cut h1 h2")
    lab("cut h1 --one-way")
    lab("heal")
    for command, event, state in [("cut h1", "the port is down", "1: DOWN\n0\n"),
                                  ("heal h1", "the port is active", "4: ACTIVE\n1\n")]:
        lab(command)
        assert read_line(watcher) == event
        assert lab[1].run("cat /sys/class/infiniband/uroce0/ports/1/state"
                          " /sys/class/net/eth0/carrier") == state


UDP = """import socket, sys
own = socket.socket(type=socket.SOCK_DGRAM)
own.bind(("", 7000))
print(flush=True)
while (words := own.recv(100).decode().split())[0] == "send":
    own.sendto(words[2].encode(), (words[1], 7000))
print(words[0])
"""


def test_a_cut_applies_to_the_kernels_traffic_in_its_direction_only(user):
    lab = Lab(user, "")
    (user.home / "udp.py").write_text(UDP)
    lab("cut h1 h2 --one-way")
    ends = [lab[number].start("/usr/bin/python3 udp.py") for number in (1, 2)]
    for end in ends:
        read_line(end)
    lab[0].run("bash -c 'echo send h2 lost > /dev/udp/h1/7000;"
               " echo send h1 arrived > /dev/udp/h2/7000'")
    assert read_line(ends[0]) == "arrived"
    lab("heal")
    lab[1].run("bash -c 'echo healed > /dev/udp/h2/7000'")
    assert read_line(ends[1]) == "healed"
    assert "refused" in lab[1].run("bash -c ': > /dev/tcp/h2/1'", 1)
    lab("cut h2 h1 --one-way")
    lab[1].run("timeout 0.3 bash -c ': > /dev/tcp/h2/1'", 124)


@pytest.mark.slow
@pytest.mark.engine("program")
def test_a_connection_across_a_cut_times_out(user):
    lab = Lab(user, "")
    lab.serve(1)
    lab("cut h1 h2")
    assert lab[2].run("failover connect-in-vain 198.18.0.1") == "RDMA_CM_EVENT_UNREACHABLE -110\n"


def test_impaired_links_lose_and_mark_and_nothing_is_corrupted(user):
    lab = Lab(user, "--hosts 3")
    loads = [load_between(lab[near], lab[1], "--qps 4 --size 65536 --mix write,read")
             for near in (2, 3)]
    lab("impair h1 --gbps 0.5")
    wait_until(lambda: lab.counter("rp_cnp_handled") > 10)
    assert lab.counter("drop_on_purpose") == 0
    lab("impair h1 h2 --loss 2% --delay-us 200")
    wait_until(lambda: lab.counter("drop_on_purpose") > 10)
    lab("heal")
    for load in loads:
        load.advance()
        load.stop()


@pytest.mark.engine("program")
def test_unimpaired_hosts_need_no_daemon(user):
    lab = Lab(user, "--hosts 3")
    lab("cut h3")
    load = load_between(lab[1], lab[2])
    load.advance()
    daemon, = [int(path.name) for path in processes_of(user)
               if (path / "comm").read_text() == "uroce-daemon\n"]
    os.kill(daemon, signal.SIGSTOP)
    try:
        load.advance(1000)
    finally:
        os.kill(daemon, signal.SIGCONT)
    load.stop()


def test_stat_capture_and_analyze_see_one_host_or_all(user):
    lab = Lab(user, "--hosts 4")
    loads = [load_between(lab[near], lab[far], "--size 100") for near, far in [(1, 2), (3, 4)]]
    whole, one = lab[0].stat(), lab[2].stat()
    assert sorted(qp["tenant"] for qp in whole["qps"]) == ["h1", "h2", "h3", "h4"]
    assert [qp["dest"] for qp in one["qps"]] == ["198.18.0.1"]
    assert one["port"]["addresses"] == ["198.18.0.2/24"]
    lab("impair h1,h3 --delay-us 1000")
    for host, expected in [(lab[3], {3, 4}), (lab[0], {1, 2, 3, 4})]:
        host.run("uroce capture --count 200 a.pcapng")
        sources = {frame["ip.src"] for frame in tshark(user.home / "a.pcapng", ["ip.src"])}
        assert sources == {f"198.18.0.{number}" for number in expected}
        assert len(roce.analyze(user.home / "a.pcapng")["flows"]) == len(expected)
    for load in loads:
        load.stop()


def test_a_pipeline_is_a_scripted_fault_or_an_access_list(user):
    lab = Lab(user, f"--hosts 3 --pipeline {user.installed}/apps/drop_third_read_response.o")
    load_between(lab[1], lab[2], "--size 20000 --mix read --rounds 10").finish()
    assert lab.counter("drop_by_pipeline") == 1 and lab.counter("retransmits") > 0
    assert "run it on the head" in lab[1].run("uroce pipeline unload", 1)
    lab[0].run(f"uroce pipeline load {user.installed}/apps/access_list.o")
    load_between(lab[1], lab[2], "--rounds 10").finish()
    denied = load_between(lab[3], lab[2], "--timeout 10 --retry-cnt 1")
    assert RETRY_EXC.encode() in denied.client.communicate(timeout=TIMEOUT)[0]


@pytest.mark.programs
@pytest.mark.parametrize("sender", ["program", "daemon"])
def test_multicast_reaches_each_host_once_unless_it_is_cut(user, sender):
    lab = Lab(user, "--hosts 3")
    lab("cut h1 h3")

    def mckey(number, engine, more=""):
        return lab[number].start(f"env UROCE_ENGINE={engine} stdbuf -oL mckey -C 5 -m 239.1.1.1"
                                 f" -b 198.18.0.{number} {more}")
    members = [mckey(number, engine) for number in (1, 2, 3) for engine in ("program", "daemon")]
    for member in members:
        while "receiving" not in read_line(member):
            pass
    for process in mckey(1, sender, "-s"), *members[:4]:
        user.finish(process)
    assert [host["counters"]["rx_packets"] for host in lab[0].stat()["tenants"]][1:] == [10, 0]


@pytest.mark.programs
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_mpirun_places_ranks_on_four_hosts(user, mpi):
    output(f"mpicc.{mpi}", "-x", "c", ROOT / "dts/programs/windows.mpi", "-x", "none",
           "-o", user.home / "windows")
    mpirun = f"mpirun.{mpi} {'--allow-run-as-root' * (mpi == 'openmpi')} -n 4"
    (user.home / "job").write_text(f"{mpirun} uname -n > names; {mpirun} ./windows collectives >"
                                   " results; uroce stat --json > stat")
    user.run("uroce lab run --hosts 4 -- sh -e job")
    assert sorted((user.home / "names").read_text().split()) == ["h1", "h2", "h3", "h4"]
    assert "".join((user.home / "results").read_text().split()) == "right" * 4
    for host in json.loads((user.home / "stat").read_text())["tenants"]:
        assert host["counters"]["tx_bytes"] >= 800000


@pytest.mark.programs
def test_libfabric_finds_the_hosts_address(user):
    lab = Lab(user, "")
    server = lab[1].start("fi_pingpong -p verbs -e msg -c -I 10")
    wait_until(lambda: ":47592" in lab[1].run("ss -ltn"))
    assert "=10" in lab[2].run("fi_pingpong -p verbs -e msg -c -I 10 198.18.0.1")
    user.finish(server)
    assert "127.0.0.1 is not one of" in lab[1].run("env UROCE_DEBUG=1 rping -s -a 127.0.0.1", 255)


@pytest.mark.programs
def test_ucx_uses_both_rails(user):
    lab = Lab(user, "--devices 2")
    options = "-t tag_bw -s 1048576 -n 50 -w 0"
    if "libmpi" in output("ldd", "/usr/bin/ucx_perftest"):  # as Debian 13's is built
        lab[0].run(f"mpirun.openmpi --allow-run-as-root -n 2 --mca pml ob1 ucx_perftest {options}")
    else:
        server = lab[1].start("ucx_perftest")
        wait_until(lambda: ":13337" in lab[1].run("ss -ltn"))
        assert "Final:" in lab[2].run(f"ucx_perftest h1 {options}")
        user.finish(server)
    for device in "uroce0", "uroce1":
        assert lab[0].stat(f"--device {device}")["port"]["counters"]["rx_bytes"] > 15 << 20
