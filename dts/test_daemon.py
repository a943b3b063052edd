# SPDX-License-Identifier: BSD-3-Clause
"""The daemon and 'uroce run': confinement, faults and configuration."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import struct
import time
from pathlib import Path

import pytest

from support import TIMEOUT, ROOT, UROCE, Load, descriptors, read_line, output, tshark, wait_until

pytestmark = pytest.mark.programs

# What the library says when a job has unmapped registered memory, as some do on purpose.
UNMAPPED = r"uroce: QP \w+ is in error: .* registered memory is no longer mapped\n"
PINGPONG = "ibv_rc_pingpong -g 0 -c -n 200"
ENDLESS = "rping -V -S 60000"


def memory_kb(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4


def start_endless_pair(host, port=7174):
    server = host.start(f"uroce run -- {ENDLESS} -s -p {port}")
    host.wait_for_listener(server)
    client = host.start(f"uroce run -- {ENDLESS} -c -p {port} -a 127.0.0.1")
    # It is busy once it has used more CPU time than connecting takes.
    wait_until(lambda: int(Path(f"/proc/{client.pid}/stat").read_text().split()[13]) > 5)
    return server, client


def test_two_terminals_need_nothing_else_and_leave_nothing(host):
    text, packets = host.pair("ib_write_bw -F -n 100", "ib_write_bw -F -n 100 localhost")
    assert "65536" in text and packets >= 1600
    wait_until(lambda: not list(host.home.iterdir()))


def test_runs_that_start_at_once_share_one_daemon(host):
    script = "sh -c 'ibv_devices >/dev/null; stat -c %i.%.9Z $UROCE_SOCKET; sleep 3'"
    runs = [host.start(f"uroce run -- {script}") for _ in range(8)]
    assert len({host.finish(run) for run in runs}) == 1


def test_run_says_why_its_daemon_did_not_start(host):
    host.socket.with_suffix(".lock").mkdir()
    assert re.search(r"did not start: .*socket\.lock", host.run("uroce run -- true", 1))


def test_run_starts_daemons_until_the_sockets_lock_is_free(host):
    """The lock is held as by a daemon that is exiting. Each new daemon opens it, and fails."""
    path = host.socket.with_suffix(".lock")
    with path.open("w") as lock:
        path.chmod(0o666)
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another daemon is on" in host.run("uroce run -- true", 1)
        process = host.start("uroce run -- ibv_devices")
    assert "uroce0" in host.finish(process)


def test_serve_waits_for_the_lock_of_a_daemon_that_is_ending(host):
    path = host.socket.with_suffix(".lock")
    with path.open("w") as lock:
        path.chmod(0o666)
        fcntl.flock(lock, fcntl.LOCK_EX)
        daemon = host.start("uroce serve")
        # It has found the lock held once it sleeps, or has exited.
        wait_until(lambda: re.search(r"\(uroce\) [SZ]",
                                     Path(f"/proc/{daemon.pid}/stat").read_text()))
    assert "uroce0 is on" in daemon.stderr.readline().decode()
    host.stop(daemon)


def test_the_exit_status_and_signals_are_the_programs_own(host):
    host.run("uroce run -- sh -c 'exit 42'", 42)
    assert "No such file" in host.run("uroce run -- no-such-program", 127)
    assert "program is missing" in host.run("uroce run --loss 1%", 2)
    run = host.start("uroce run sh -c 'trap \"exit 7\" TERM; echo; while sleep 0.05; do :; done'")
    run.stdout.readline()
    run.terminate()
    host.finish(run, 7)


@pytest.mark.parametrize("lcores", ["", "--lcores '(0-1)@(0-1)'"])
def test_loss_and_a_capture(host, lcores):
    if lcores:
        host.serve(lcores)
    server = host.start("uroce run -- exchange 7000")
    host.wait_for_listener(server)
    host.run("uroce run --loss 5% --pcap out.pcap -- exchange 7000 127.0.0.1 lengths 2")
    assert "verified" in host.finish(server)
    rows = tshark(host.home / "out.pcap", ["infiniband.aeth.syndrome"])
    assert len(rows) > 1600 and {"infiniband.aeth.syndrome": "96"} in rows


def test_several_lcores_sleep_and_wake_each_other(host):
    def are_asleep():
        tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
        return sum("(uroce-lcore) S" in (task / "stat").read_text() for task in tasks) == 3

    daemon = host.serve("--lcores '(0-2)@(0-1)' --spin-us 0")
    wait_until(are_asleep)
    # Each side has an lcore of its own. With no ACK timeout, a lost wake-up would be for good.
    command = "uroce run -- ib_send_lat -F -x 0 -n 2000 --qp-timeout 0"
    server = host.start(command)
    host.wait_for_listener(server)
    host.run(f"{command} 127.0.0.1")
    host.finish(server)
    lcores = json.loads(host.run("uroce stat --json"))["lcores"]
    assert sum(lcore["counters"]["handed_over"] >= 2000 for lcore in lcores) == 2
    wait_until(are_asleep)
    host.stop(daemon)


@pytest.mark.parametrize("job", [
    "memories", pytest.param("shared", marks=pytest.mark.engine("daemon")), "forks", "execs",
    "leaderless", "crowded", "arms_while_polling", "addresses", "datagram_listener"])
def test_what_programs_do_with_memory_processes_and_ids(host, job):
    text = host.run(f"uroce run -- client {job}")
    assert re.fullmatch(UNMAPPED if job in ("memories", "forks", "leaderless") else "", text)


def test_a_program_built_with_asan(host):
    output("gcc", "-fsanitize=address", "-D_GNU_SOURCE", f"-I{ROOT}/lib", f"-I{ROOT}/include",
           "-o", host.home / "asan",
           ROOT / "dts/programs/client.c", ROOT / "build/lib/liburoce-core.a", "-libverbs",
           "-lrdmacm")
    assert re.fullmatch(UNMAPPED, host.run("uroce run -- ./asan memories"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can set up such a container")
def test_in_a_container_with_nothing_to_spare(host):
    (host.home / "script").write_text(f"""
        unset UROCE_SOCKET; grep CapEff /proc/self/status; unshare -r true && exit 1
        uroce run -- {PINGPONG} & until ss -ltn | grep -q 18515; do sleep 0.05; done
        uroce run -- {PINGPONG} localhost && wait $!""")
    # A user namespace cannot be made from inside a chroot.
    setup = ("mount -t tmpfs -o size=64m shm /dev/shm; mkdir root; mount --rbind / root;"
             f"mkdir -p own; chmod 777 own; cp -r script {host.installed}/* own;"
             "mount --bind own root/tmp; exec taskset -c $0 chroot root \"$@\"")
    cpu = str(min(os.sched_getaffinity(0)))
    text = host.run("sh /tmp/script", wrapper=["unshare", "-m", "sh", "-ec", setup, cpu],
                    PATH="/tmp:/usr/bin:/usr/sbin", HOME="/tmp", TMPDIR="/tmp")
    assert "CapEff:\t0000000000000000" in text and "not permitted" in text
    assert text.count("200 iters") == 2 and "invalid data" not in text


def test_clients_in_other_pid_and_network_namespaces(host):
    daemon = host.serve()
    apart = ["unshare", "-pnf", "--kill-child", "--mount-proc"]
    server = host.start("uroce run -- rping -s -V -C 100", wrapper=apart)
    host.wait_for_listener(server)
    host.run("uroce run -- rping -c -a 127.0.0.1 -V -C 100", wrapper=apart)
    assert "mismatch" not in host.finish(server) and host.packets() > 600
    host.stop(daemon)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs two users")
def test_the_socket_is_private_unless_a_group_is_given(host):
    user = host.user
    for options, mode in ("", 0o600), ("--group nogroup", 0o660):
        host.user = []
        daemon = host.serve(options)
        host.user = user
        assert host.socket.stat().st_mode & 0o777 == mode
        # Another user's memory is reached through the descriptor that its program hands over.
        text = host.run("uroce run -- client memories", 0 if options else 1)
        assert options or "Permission denied" in text
        host.stop(daemon)


def test_a_killed_client_frees_all_and_only_its_peer_notices(host):
    daemon = host.serve()
    bystanders = start_endless_pair(host, 7175)
    before = descriptors(daemon)
    server, client = start_endless_pair(host)
    client.kill()
    _, errors = server.communicate(timeout=120)
    assert b"DISCONNECT" in errors or b"failed" in errors
    wait_until(lambda: descriptors(daemon) <= before)
    packets = host.packets()
    wait_until(lambda: host.packets() > packets + 1000)
    assert [process.poll() for process in bystanders] == [None, None]
    host.stop(daemon)


def rejection(host, greeting, fds):
    """The daemon's reason, or nothing if it only hangs up. It must hang up either way."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as raw:
        raw.settimeout(TIMEOUT)
        raw.connect(str(host.socket))
        socket.send_fds(raw, [greeting], fds)
        reply, given, _, _ = socket.recv_fds(raw, 1000, 8)
        # A reply starts with an errno.
        assert not given and (not reply or struct.unpack_from("i", reply) != (0,))
        assert raw.recv(1000) == b""
        return reply


def greet_badly(host):
    def hello(kind, loss=0.0, home=2):
        """By default it asks for the daemon's engine, and does not show it any memory."""
        return struct.pack("32sIHHdQQ16x", output(UROCE, "--version").split()[1].encode(), kind, 0,
                           home, loss, 0, 0)

    context, lease = 0, 1
    assert b"restart the daemon" in rejection(host, b"\xff" * len(hello(lease)), [])
    assert b"malformed" in rejection(host, hello(99), [])
    assert b"malformed" in rejection(host, hello(context, home=99), [])
    greetings = [*(b"\xff" * size for size in [0, 1, 64, 336, 5000]), hello(99), hello(context),
                 *(hello(lease, loss) for loss in [-1, 2, float("nan")]), hello(lease)[:-1],
                 hello(lease) + b"\0"]
    with open(os.devnull) as file:
        for greeting in greetings:
            for count in 0, 1, 20:
                rejection(host, greeting, [file.fileno()] * count)


def test_a_stopped_or_raving_client_hurts_nobody_else(host):
    daemon = host.serve()
    start_endless_pair(host)[1].send_signal(signal.SIGSTOP)
    bystanders = Load(host, host)
    bystanders.advance()
    before = descriptors(daemon)
    fuzzer = host.start("uroce run -- client rubbish")
    assert read_line(fuzzer) == "raving"
    bystanders.advance(200)
    greet_badly(host)
    bystanders.advance()
    assert fuzzer.poll() is None
    fuzzer.send_signal(signal.SIGUSR1)
    host.finish(fuzzer)
    bystanders.advance(200)
    assert "invalid data" not in host.pair(PINGPONG, f"{PINGPONG} localhost")[0]
    wait_until(lambda: descriptors(daemon) <= before)
    bystanders.stop()
    host.stop(daemon)


@pytest.mark.engine("")
@pytest.mark.parametrize("engine", ["program", "daemon"])
def test_quotas(host, engine):
    host.serve(wrapper=["prlimit", "--nofile=1024"])
    qps, channels, cqs = host.run(f"uroce run --engine {engine} -- client quotas",
                                  wrapper=["prlimit", "--nofile=2048"]).splitlines()
    # An engine in the program has its channels to itself, up to its own limit on descriptors.
    assert int(channels.split()[0]) in ([256] if engine == "daemon" else range(2030, 2048))
    # Those CQs are 64 MiB each, of a quota of 1 GiB that arenas do not fill exactly.
    assert qps == "32768 QPs" and 8 <= int(cqs.split()[0]) < 16


def test_a_daemon_that_is_out_of_descriptors_says_so(host):
    daemon = host.serve(wrapper=["prlimit", "--nofile=128"])
    with contextlib.ExitStack() as stack:
        for _ in range(128):
            stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)).connect(
                str(host.socket))
        assert "no descriptor to spare" in host.run("uroce run -- true", 1)
    wait_until(lambda: descriptors(daemon) < 64)
    host.run("uroce run -- client memories")
    host.stop(daemon)


def test_a_dead_daemon_gives_a_fatal_event_and_errors_and_the_next_one_starts(host):
    daemon = host.serve()
    client = host.start("uroce run -- client outlive")
    assert client.stdout.readline() == b"running\n"
    assert "another daemon" in host.run("uroce serve", 1)
    daemon.kill()
    host.finish(client)
    host.stop(host.serve())


def test_ten_thousand_connections_leave_memory_and_descriptors_flat(host):
    daemon = host.serve()
    files = descriptors(daemon)
    # The first 5,000 bring the daemon to its working size, once their 2 s of time-wait are over.
    host.run("uroce run -- client connections")
    time.sleep(2.5)
    size = memory_kb(daemon)
    for _ in range(2):
        host.run("uroce run -- client connections")
        wait_until(lambda: descriptors(daemon) == files)
    # A leak of 200 bytes for each connection would show.
    wait_until(lambda: memory_kb(daemon) < size + 2000)
    host.stop(daemon)


@pytest.mark.parametrize("lcores", ["", "--lcores '(0-1)@(0-1)' --spin-us 0"])
def test_two_daemons_joined_by_memif(host, lcores):
    other = str(host.home / "other")
    shutil.copy(ROOT / "config/memif.ini", host.home)
    near = host.serve("--config memif.ini")
    far = host.serve(f"--port memif:link --ip 10.0.0.2/24 {lcores}", UROCE_SOCKET=other)
    # With this open, the client gets the second lcore, which has no queue of its own.
    host.start("uroce run -- client port_events", UROCE_SOCKET=other).stdout.readline()
    server = host.start("uroce run -- rping -s -V -C 100 -S 9000")
    host.wait_for_listener(server)
    host.run("uroce run -- rping -c -a 10.0.0.1 -V -C 100 -S 9000", UROCE_SOCKET=other)
    assert "mismatch" not in host.finish(server) and host.packets() > 600
    host.stop(near)
    host.stop(far)


@pytest.mark.parametrize("arguments", ["write --iters 500", "send --lat --iters 500",
                                       "read --qps 300 --size 100 --loss 2% --iters 5000"])
def test_perf_between_two_ends_that_are_started_apart(host, arguments):
    server = host.start("uroce perf --listen --port memif:perf --ip 10.0.0.1 --json")
    assert b"waiting" in server.stderr.readline()
    client = host.run(f"uroce perf {arguments} --connect 10.0.0.1 --port memif:perf --ip 10.0.0.2"
                      " --json")
    assert json.loads(client)["verified"] and json.loads(client) == json.loads(host.finish(server))


@pytest.mark.parametrize("content", [
    b"[serve]\nport = local\nip = 10.0.0.1\nip = fd00::1\n",
    b"\xef\xbb\xbf[Serve]\r\n  PORT=LOCAL ; the default\r\n\tIp : '10.0.0.1'\r\n\r\n"
    b"# two\r\n  IP = \"fd00::1\"  # IPv6\r\nSpin_us = 5",
    b"ip=10.0.0.1\nip=fd00::1\n",
])
def test_a_configuration_as_people_save_it(host, content):
    (host.home / "a.ini").write_bytes(content)
    for flags, addresses in ("", "10.0.0.1 fd00::1"), ("--ip 10.0.0.9", "10.0.0.9"):
        daemon = host.serve(f"{flags} --config a.ini")
        assert f" as {addresses};" in daemon.banner
        host.stop(daemon)


def test_one_file_serves_several_commands(host):
    (host.home / "a.ini").write_text("[serve]\nspin-us = 5\ncc = none\n[perf]\nsize = 128\n"
                                     "[kv]\nservice = 7\n[kv serve]\nkeys = 10\n")
    host.stop(host.serve("--config a.ini"))
    assert '"size": 128' in host.run("uroce perf write --iters 1 --config a.ini --json")
    (host.home / "b.ini").write_text("[kv]\nservice = 7\n[kv serve]\nkeys = 10\n")
    assert "port 7: no server" in host.run("uroce kv get a --config b.ini", 1)


@pytest.mark.parametrize("content, words", [
    (b"[serve]\n\nprot = local\n", "a.ini:3: 'prot' is not a key; they are port, ip"),
    (b"ip = 10.0.0\n", "a.ini:1: --ip: '10.0.0' is not an IPv4 or IPv6 address"),
    (b"#\nspin-us = soon\n", "a.ini:2: --spin-us takes a whole number"),
    (b"port = eth0\n", "a.ini:1: 'eth0' is not a kind of port"),
    (b"[sevre]\nport = local\n", "a.ini:2: [sevre] is not a section"),
    (b"port = local\nlocal\n", "a.ini:2: expected KEY = VALUE"),
    (b"group =\n", "a.ini:1: group needs a value"),
    ("port = local\n".encode("utf-16"), "a.ini:1: the file is not UTF-8"),
])
def test_a_bad_configuration_names_its_line(host, content, words):
    (host.home / "a.ini").write_bytes(content)
    assert words in host.run("uroce serve --config a.ini", 2)
