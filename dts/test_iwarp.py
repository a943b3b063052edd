# SPDX-License-Identifier: BSD-3-Clause
"""iWARP: unmodified programs, the services, tshark's view, and a peer that breaks the rules."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

import mpa
from mpa import fpdu, read_request, tagged, untagged
from support import ROOT, output, read_line, started, wait_until
from test_lab import Lab, user
from test_nvme import serve

pytestmark = pytest.mark.engine("")
__all__ = ["user"]
programs, slow = pytest.mark.programs, pytest.mark.slow

PORT = 7471
ENDS_BLANK = "flushed, because the QP is in the error state, and the target is blank"


@pytest.fixture
def iwarp(host):
    host.env["UROCE_NETWORK"] = "iwarp"
    daemon = host.serve()
    yield host
    host.stop(daemon)


def start_server(host, **env):
    server = host.start(f"uroce run -- iwarp {PORT}", **env)
    assert read_line(server) == "listening"
    return server


@pytest.mark.parametrize("address, server_options, client_options", [
    ("127.0.0.1", "", ""), ("::1", "markers", ""), ("192.0.2.1", "", "markers,mpa1"),
    ("127.0.0.1", "markers", "MPA1, markers")])
def test_every_operation_at_awkward_lengths(iwarp, address, server_options, client_options):
    server = start_server(iwarp, UROCE_IWARP=server_options)
    for scenario in "lengths", "extensions", "reject":
        assert iwarp.job(f"iwarp {PORT} {address} {scenario}",
                         UROCE_IWARP=client_options) == "verified\n"
        assert read_line(server) == ("rejected" if scenario == "reject" else ENDS_BLANK)
    assert iwarp.stat()["port"]["counters"]["qp_errors"] == 0


def test_a_bad_key_is_told_to_its_sender(iwarp):
    server = start_server(iwarp)
    for scenario, status, code in [("bad-write", "success", "0x1100"),
                                   ("bad-read", "the peer refused the key", "0x0100")]:
        text = iwarp.job(f"iwarp {PORT} 127.0.0.1 {scenario}")
        assert text.startswith(status) and "the QP refused an access" in text
        assert f"the peer sent Terminate {code}, for an unknown STag" in text
        assert read_line(server) == ENDS_BLANK


@contextlib.contextmanager
def recording(host, interface, path):
    with started(*host.enter, "dumpcap", "-q", "-i", interface, "-f", "tcp or udp port 9",
                 "-w", path) as dumpcap:
        def has_recorded(word):
            output(*host.enter, "bash", "-c", f"echo {word} > /dev/udp/127.0.0.1/9")
            assert dumpcap.poll() is None, dumpcap.stderr.read()
            return path.exists() and word.encode() in path.read_bytes()

        wait_until(lambda: has_recorded("beginning"))
        yield
        wait_until(lambda: has_recorded("ending"))


@pytest.mark.parametrize("options", ["", "mpa1"])
def test_tshark_decodes_each_kind_of_message(iwarp, tmp_path, options):
    server = start_server(iwarp)
    with recording(iwarp, "lo", tmp_path / "capture"):
        for scenario in "short", "extensions", "bad-write", "bad-read", "reject":
            iwarp.job(f"iwarp {PORT} 127.0.0.1 {scenario}", UROCE_IWARP=options)
            read_line(server)
    text = output("tshark", "-r", tmp_path / "capture", "-O", "iwarp_mpa,iwarp_ddp_rdmap",
                  "--disable-protocol=rpcordma", "--disable-protocol=smb_direct", "-Y", "iwarp_mpa")
    for opcode in range(12):
        assert f"(0x{opcode:x})\n" in "".join(
            line + "\n" for line in text.splitlines() if "OpCode:" in line), opcode
    assert text.count("Good CRC32") == text.count("ULPDU length") > 200
    assert text.count("Request frame header") == text.count("Reply frame header") == 5
    for words in ["Connection rejected flag: True", "Tagged Buffer Error", "Invalid STag",
                  "Remote Protection Error", "Add Data: 4328719365"]:
        assert words in text
    assert "Malformed" not in text


def connect(host, flags=mpa.CRC, revision=1, data=b""):
    """Returns the peer, the words of an enhanced reply, and the server's address and key."""
    connection, = mpa.sockets_in(host)
    connection.connect(("127.0.0.1", PORT))
    peer = mpa.Peer(connection)
    peer.send(mpa.setup(mpa.REQUEST, flags, revision, data))
    reply_flags, reply_revision, grant = peer.read_setup(mpa.REPLY)
    assert (reply_flags, reply_revision) == (flags | mpa.CRC, revision)
    return (peer, grant[:-16], *struct.unpack(">QI4x", grant[-16:]))


def atomic(stag, offset, opcode=0):
    return untagged(mpa.ATOMIC, 1, 1, struct.pack(">IIIQQQQQ", opcode, 1, stag, offset, 1, 0, 0, 0))


# What is sent, given the target's address and key; and the Terminate that it earns.
BAD_SEGMENTS = {
    "CRC": (lambda at, key: tagged(mpa.WRITE, key, at, b"data")[:-1] + b"?", 0x2002),
    "no header": (lambda at, key: fpdu(b"\xc1\x40"), 0x2003),
    "empty": (lambda at, key: fpdu(b""), 0x2003),
    "STag": (lambda at, key: tagged(mpa.WRITE, key ^ 1, at, b"data"), 0x1100),
    "below": (lambda at, key: tagged(mpa.WRITE, key, at - 1, b"data"), 0x1101),
    "wrap": (lambda at, key: tagged(mpa.WRITE, key, 2**64 - 2, b"data"), 0x1103),
    "DDP version": (lambda at, key: tagged(mpa.WRITE, key, at, b"data", ddp=0xc2), 0x1104),
    "RDMAP version": (lambda at, key: tagged(mpa.WRITE, key, at, b"data", rdmap=0), 0x0205),
    "opcode": (lambda at, key: untagged(15, 0, 1), 0x0206),
    "tagged Send": (lambda at, key: tagged(mpa.SEND, key, at, b"data"), 0x0206),
    "no READ": (lambda at, key: tagged(mpa.READ_RESPONSE, key, at, b"data"), 0x0206),
    "queue": (lambda at, key: untagged(mpa.SEND, 4, 1), 0x1201),
    "MSN": (lambda at, key: untagged(mpa.SEND, 0, 2), 0x1203),
    "offset": (lambda at, key: untagged(mpa.SEND, 0, 1, b"data", offset=4), 0x1204),
    "invalidate": (lambda at, key: untagged(mpa.SEND_INV, 0, 1, stag=key), 0x0109),
    "READ's STag": (lambda at, key: read_request(1, key ^ 1, at, 4), 0x0100),
    "READ's length": (lambda at, key: read_request(1, key, at, 1 << 30), 0x0101),
    "READ's MSN": (lambda at, key: read_request(0, key, at, 4), 0x1203),
    "short READ": (lambda at, key: untagged(mpa.READ_REQUEST, 1, 1, bytes(27)), 0x02ff),
    "too many": (lambda at, key: b"".join(read_request(n, key, at, 4) for n in (1, 2, 3)), 0x1202),
    "misaligned": (lambda at, key: atomic(key, at + 4), 0x0207),
    "atomic's opcode": (lambda at, key: atomic(key, at, 1), 0x0206),
}


def test_a_bad_segment_ends_its_connection_with_the_right_terminate(iwarp):
    server = start_server(iwarp)
    for name, (make, code) in BAD_SEGMENTS.items():
        peer, _, at, key = connect(iwarp)
        sent = make(at, key)
        peer.send(sent + tagged(mpa.WRITE, key, at, b"too late"))
        found, quoted = peer.read_terminate()
        assert (name, found) == (name, code)
        assert quoted in sent and (len(quoted) >= 16) == (code < 0x2000)
        assert read_line(server).endswith("the target is blank"), name
    assert iwarp.job(f"iwarp {PORT} 127.0.0.1 short") == "verified\n"
    assert iwarp.stat()["port"]["counters"]["refused_requests"] == len(BAD_SEGMENTS)


@pytest.mark.parametrize("offered, chosen, signal", [
    (0x4000_0000, 0x4000_0000, untagged(mpa.SEND, 0, 1)),
    (0x4000_c000, 0x8000, tagged(mpa.WRITE, 0, 0)), (0x4000, 0x4000, read_request(1, 0, 0, 0))],
    ids=["Send", "Write", "Read"])
def test_each_kind_of_ready_signal(iwarp, offered, chosen, signal):
    start_server(iwarp)
    peer, words, at, key = connect(iwarp, mpa.ENHANCED, 2, struct.pack(">I", 0x8001_0009 | offered))
    assert words == struct.pack(">I", 0x8009_0001 | chosen)
    peer.send(signal)
    if chosen == 0x4000:
        assert peer.read_segment() == tagged(mpa.READ_RESPONSE, 7, 0)[2:-4]
    peer.send(untagged(mpa.SEND, 0, 2 if chosen >> 16 else 1))
    assert peer.read_segment() == untagged(mpa.SEND, 0, 1)[2:-4]


def test_an_atomic_is_sent_only_to_a_peer_that_has_them(iwarp):
    listener, = mpa.sockets_in(iwarp)
    listener.bind(("127.0.0.1", PORT))
    listener.listen()
    for options in "", "rfc7306":
        client = iwarp.start(f"uroce run -- iwarp {PORT} 127.0.0.1 extensions", UROCE_IWARP=options)
        with listener.accept()[0] as connection:
            peer = mpa.Peer(connection)
            peer.read_setup(mpa.REQUEST)
            peer.send(mpa.setup(mpa.REPLY, data=bytes(16)))
            assert len(peer.read_segment()) == 14
            assert peer.read_message()[1] & 15 == (mpa.ATOMIC if options else mpa.READ_REQUEST)
            if not options:
                peer.send(tagged(mpa.READ_RESPONSE, 1, 0))
                assert peer.read_terminate() == (0, b"")
        assert ("set UROCE_IWARP=rfc7306" in iwarp.finish(client, 2)) == (not options)


def accept(listener):
    peer = mpa.Peer(listener.accept()[0])
    peer.read_setup(mpa.REQUEST)
    peer.send(mpa.setup(mpa.REPLY, data=bytes(16)))
    return peer


def test_what_has_completed_arrives_though_its_sender_exits(iwarp):
    listener, = mpa.sockets_in(iwarp)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    listener.bind(("127.0.0.1", PORT))
    listener.listen()
    iwarp.sh("echo 4096 4000000 4000000 > /proc/sys/net/ipv4/tcp_wmem")
    client = iwarp.start(f"uroce run -- iwarp {PORT} 127.0.0.1 leave")
    peer, received = accept(listener), 0
    assert read_line(client) == "completed"
    with contextlib.suppress(subprocess.TimeoutExpired):
        client.wait(0.3)
    # This would have a closed socket reset the connection.
    peer.send(tagged(mpa.WRITE, 0, 0))
    while received < 100 * 10000:
        received += len(peer.read_segment()) - 14
    iwarp.finish(client)


def test_an_initiator_that_hears_nothing_repeats_its_first_message(iwarp):
    listener, = mpa.sockets_in(iwarp)
    listener.bind(("127.0.0.1", PORT))
    listener.listen()
    client = iwarp.start(f"uroce run -- iwarp {PORT} 127.0.0.1 short")
    peer = accept(listener)
    first = peer.read_segment()
    while peer.read_segment() != first:
        pass
    peer.socket.close()
    iwarp.finish(client, 1)


def refusals(host):
    """How many TCP connections have failed in the host's namespace. nstat is too slow to poll."""
    lines = Path(f"/proc/{host.pid}/net/snmp").read_text().splitlines()
    names, figures = (line.split() for line in lines if line.startswith("Tcp:"))
    return int(figures[names.index("AttemptFails")])


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_listener_may_come_just_after_its_client(iwarp, address):
    command, tries = f"uroce run -- iwarp {PORT} {address} short", 7
    assert "rdma_connect" in iwarp.run(command, 1)
    assert refusals(iwarp) == tries

    def stop_between_tries():
        before, client = refusals(iwarp), iwarp.start(command)
        wait_until(lambda: refusals(iwarp) > before)
        os.killpg(client.pid, signal.SIGSTOP)
        if refusals(iwarp) < before + tries - 1:
            return client
        os.killpg(client.pid, signal.SIGKILL)
        client.wait()

    # A busy machine may leave the client time for all its tries.
    client = next(filter(None, (stop_between_tries() for _ in range(100))))
    start_server(iwarp)
    os.killpg(client.pid, signal.SIGCONT)
    assert iwarp.finish(client) == "verified\n"


def test_depths_that_a_request_leaves_to_the_programs_stay_so(iwarp):
    start_server(iwarp)
    assert connect(iwarp, mpa.ENHANCED, 2, b"\x3f\xff" * 2)[1] == b"\x3f\xff" * 2


@slow
def test_strangers_are_dropped_and_stall_nobody(iwarp):
    server = iwarp.start(f"prlimit --nofile=64 uroce run -- iwarp {PORT}")
    assert read_line(server) == "listening"
    strangers = mpa.sockets_in(iwarp, 200)
    for stranger in strangers:
        stranger.connect(("127.0.0.1", PORT))
    for stranger, words in zip(reversed(strangers), [
            b"GET / HTTP/1.0\r\n\r\n", mpa.REQUEST, mpa.setup(mpa.REQUEST, revision=9),
            mpa.setup(mpa.REQUEST, data=bytes(513)), mpa.setup(mpa.REQUEST, data=b"part")[:-1]]):
        stranger.sendall(words)
    assert iwarp.job(f"iwarp {PORT} 127.0.0.1 short") == "verified\n"
    for stranger in strangers:
        with contextlib.suppress(ConnectionResetError):
            assert stranger.recv(1) == b""


def test_what_iwarp_lacks_is_refused_with_the_cause(iwarp):
    for command, status, words in [
            ("uroce run --loss 0.1 true", 1, "impair them with tc"),
            ("uroce run --engine daemon true", 1, "always in the program"),
            ("uroce run --strict true", 2, "has no iWARP"),
            ("uroce run --network roce true", 1, "the network of this daemon or lab is iwarp"),
            ("uroce run --network tcp true", 2, "roce"),
            ("uroce capture file", 1, "capture them with tcpdump"),
            ("uroce tenant add a --ip 10.0.0.1", 1, "there are no tenants"),
            ("uroce serve --port memif:a --ip 10.0.0.1", 2, "takes no port"),
            ("uroce kv serve --port local", 2, "takes no --port"),
            *((f"uroce {name}", 2, "give --connect") for name in ["txn", "kv bench", "nvme bench"]),
            ("uroce perf send --transport ud", 2, "only --transport rc"),
            (f"env UROCE_IWARP=crc uroce run iwarp {PORT}", 1, "takes mpa1, markers and rfc7306")]:
        assert words in iwarp.run(command, status), command


def test_it_has_a_private_daemon_beside_the_one_for_roce(host):
    text = host.run("uroce run -- uroce run --network iwarp -- sh -c 'uroce stat --json;"
                    " UROCE_NETWORK= uroce stat --json; cat /sys/class/infiniband/*/node_type'",
                    UROCE_SOCKET="", XDG_RUNTIME_DIR=host.run("mktemp -d").strip())
    assert text.index('"iwarp"') < text.index('"roce"') < text.index("4: RNIC")


@pytest.mark.parametrize("arguments", [
    "write --size 100001 --check-all", "read --qps 50", "send --size 64", "cas", "send --lat",
    "write --lat"])
def test_perf(iwarp, arguments):
    result = json.loads(iwarp.run(f"uroce perf {arguments} --iters 500 --json"))
    assert result["verified"] and result["messages"] == 500


def test_the_services_run_on_it(iwarp):
    store = iwarp.start("uroce kv serve --keys 10000 --clients 1")
    assert b"on port" in store.stderr.readline()
    for options in "--transport ud", "--transport write", "--mode read", "--size 100k --keys 50":
        report = json.loads(iwarp.run(
            f"uroce kv bench --connect 127.0.0.1 --keys 1000 --seconds 0.1 {options} --json"))
        assert report["verified"], options
    iwarp.stop(store)
    assert "no server listens" in iwarp.run("uroce kv get a", 1)
    target = serve(iwarp, "--memory 4m")
    assert json.loads(iwarp.run("uroce nvme bench --connect ::1 --size 64k --writes 0.5 --overwrite"
                                " --seconds 0.1 --json"))["verified"]
    iwarp.stop(target)


@programs
@pytest.mark.parametrize("server, client, words", [
    ("rping -s -C 5 -V -S 60000", "rping -c -C 5 -V -v -S 60000 -a 192.0.2.1", "rdma-ping-4"),
    ("rping -s -C 5 -V -q", "rping -c -C 5 -V -v -q -a 192.0.2.1", "rdma-ping-4"),
    ("ucmatose -c 20 -m", "ucmatose -c 20 -m -s 192.0.2.1", "return status 0"),
    ("rstream -S 100000 -C 20 -T v -T b", "rstream -S 100000 -C 20 -T v -s 192.0.2.1", "custom"),
    ("ib_send_bw -R -b -q 3", "ib_send_bw -R -b -q 3 192.0.2.1", "65536"),
    ("ib_read_lat -R -e", "ib_read_lat -R -e 192.0.2.1", "typical"),
    ("ib_atomic_bw -R", "ib_atomic_bw -R 192.0.2.1", "MsgRate")])
def test_programs(iwarp, server, client, words):
    process = iwarp.start(f"uroce run -- {server}")
    iwarp.wait_for_listener(process)
    assert words in iwarp.job(client)
    iwarp.finish(process)


@programs
def test_programs_that_need_more_than_iwarp_are_told_why(iwarp):
    assert "iWARP has only RC QPs, and no UD" in iwarp.job("ibv_ud_pingpong -g 0", status=1)
    server = iwarp.start("uroce run -- ibv_rc_pingpong -g 0")
    iwarp.wait_for_listener(server)
    iwarp.job("ibv_rc_pingpong -g 0 127.0.0.1", status=1)
    assert "only the connection manager connects a QP" in iwarp.finish(server, 1)


@programs
def test_between_the_hosts_of_a_lab(user):
    lab = Lab(user, "--network iwarp")
    fio = "fio --name=a --ioengine=rdma --port=8998 --size=1m --bs=4k --iodepth=4"
    for server, port, client, words in [
            ("fi_pingpong -e msg -c -I 10", 47592, "fi_pingpong -e msg -c -I 10 198.18.0.1", "=10"),
            ("fi_pingpong -e rdm -c -I 10", 47592, "fi_pingpong -e rdm -c -I 10 198.18.0.1", "=10"),
            (f"{fio} --rw=read", 8998, f"{fio} --rw=write --hostname=h1 --verb=write",
             "io=1024KiB"),
            ("uroce perf --network iwarp --listen", 18515,
             "uroce perf write --network iwarp --connect 198.18.0.1 --iters 99 --qps 3", "yes")]:
        before = lab.counter("rx_packets")
        process = lab[1].start(server)
        wait_until(lambda: f":{port} " in lab[1].run("ss -ltn"))
        assert words in lab[2].run(client)
        user.finish(process)
        assert lab.counter("rx_packets") > before + 100
    output("mpicc.openmpi", "-x", "c", ROOT / "dts/programs/windows.mpi", "-x", "none",
           "-o", user.home / "windows")
    assert user.run("uroce lab run --network iwarp -- mpirun.openmpi --allow-run-as-root -n 2"
                    " ./windows collectives").count("right") == 2
    store = lab[1].start("uroce kv serve")
    assert b"on port" in store.stderr.readline()
    lab[2].run("uroce kv put --connect 198.18.0.1 colour blue")
    assert lab[0].run("uroce kv get --connect 198.18.0.1 colour").strip() == "blue"
    assert "impair them with tc" in lab("impair h1 --loss 0.1", 1)
    lab("cut h1 h2")
    assert "198.18.0.1" in lab[2].run("uroce kv get --connect 198.18.0.1 --timeout 0.2 colour", 1)
    store.send_signal(signal.SIGTERM)
    user.finish(store)
