# SPDX-License-Identifier: BSD-3-Clause
"""'uroce analyze', checked against the simulator's own counts and against planted mistakes."""

import json
import os
import random
import struct
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest

from roce import (CNP, READ, SEND_ONLY, WRITE_FIRST, WRITE_LAST, WRITE_MIDDLE, WRITE_ONLY, ack,
                  analyze, packet, pause, pcap, problems, read_response, reth, send)
from support import UROCE, output, perf, tshark

CAPTURES = Path(os.environ.get("UROCE_CAPTURES", "/nonexistent"))
PAUSE_TYPE = b"\x88\x08"
ONE = "incast --senders 1 --ms 10"


def simulate(arguments, where, tmp_path):
    path = tmp_path / f"{where}.pcapng"
    truth = output(UROCE, "sim", *arguments.split(), "--json", "--pcap", path, "--pcap-at", where)
    return json.loads(truth), analyze(path)


def pick(report, *keys):
    return {key: report[key] for key in keys}


@pytest.fixture
def dissect(tmp_path):
    def dissect(frames, *options, **form):
        (tmp_path / "planted.pcap").write_bytes(pcap(frames, **form))
        return analyze(tmp_path / "planted.pcap", *options)
    return dissect


@pytest.mark.parametrize("where", ["sender", "receiver"])
@pytest.mark.parametrize("arguments", ["--loss 0.001", "--loss 0.0003 --selective_recovery 0"])
def test_each_loss_and_resend_is_counted_on_either_side_of_it(arguments, where, tmp_path):
    truth, report = simulate(f"{ONE} {arguments}", where, tmp_path)
    assert report["lost_packets"] == truth["lost"] > 10
    assert pick(report, "retransmits", "naks") == pick(truth, "retransmits", "naks")
    assert report["psn_gaps"] == (truth["lost"] if where == "receiver" else 0)
    assert list(problems(report)) == ["loss"] and report["missed_by_capture"] == 0


@pytest.mark.parametrize("where", ["sender", "receiver"])
def test_reads_lose_responses_and_requests(where, tmp_path):
    truth, report = simulate(f"{ONE} --read --loss 0.001", where, tmp_path)
    assert report["lost_packets"] == truth["lost"] + truth["lost_back"] > 10
    assert report["retransmits"] == truth["retransmits"]


@pytest.mark.parametrize("recovery", ["", "--selective_recovery 0"])
def test_under_heavy_loss_the_sender_is_still_followed_exactly(recovery, tmp_path):
    truth, report = simulate(f"{ONE} --loss 0.02 {recovery}", "sender", tmp_path)
    keys = "retransmits", "naks", "timeouts"
    assert pick(report, *keys) == pick(truth, *keys) and truth["timeouts"] > 5


def test_under_heavy_loss_a_packet_that_is_lost_twice_counts_once(tmp_path):
    truth, sent = simulate(f"{ONE} --loss 0.02", "sender", tmp_path)
    _, report = simulate(f"{ONE} --loss 0.02", "receiver", tmp_path)
    lost_resends = truth["retransmits"] - report["retransmits"]
    assert 0 < lost_resends < 0.04 * truth["retransmits"]
    # Packets still in flight at the end are in the sender's counts, and not in the capture.
    assert 0 <= truth["lost"] - lost_resends - report["lost_packets"] <= 3
    assert set(problems(report)) == set(problems(sent)) == {"loss", "timeout"}


def test_a_full_buffer_is_not_blamed_on_the_capture_or_on_reordering(tmp_path):
    _, report = simulate("misplaced --ms 10 --cc none", "receiver", tmp_path)
    assert report["lost_packets"] > 1000
    assert report["missed_by_capture"] == report["reordered"] == 0


def test_marks_cnps_and_pauses(tmp_path):
    truth, report = simulate("incast --ms 10", "receiver", tmp_path)
    assert report["ecn_marks"] == truth["marks"] > 0 and report["cnps"] == truth["cnps"] > 0
    assert not problems(report) and len(report["flows"]) == 16
    _, report = simulate("incast --ms 10 --cc none", "sender", tmp_path)
    times = tshark(tmp_path / "sender.pcapng", ["macc.cbfc.pause_time.c3"])
    pauses = times.count({"macc.cbfc.pause_time.c3": "65535"})
    assert report["pfc_pauses"] == report["pauses_by_priority"][3] == pauses > 0
    assert [finding["kind"] for finding in report["findings"]] == ["pfc"]


def test_goodput_is_the_simulators(tmp_path):
    truth, report = simulate(ONE, "receiver", tmp_path)
    data, acks = report["flows"]
    assert data["goodput_gbps"] == pytest.approx(truth["goodput_gbps"], rel=0.01)
    assert (data["partner"], acks["partner"]) == (1, 0) and data["source_qpn"] == acks["dest_qpn"]
    assert data["mtu"] == 1024 and report["findings"] == []


def test_what_only_the_capture_missed_is_told_from_loss(tmp_path):
    truth, _ = simulate(f"{ONE} --loss 0.0005", "receiver", tmp_path)
    frames = tshark(tmp_path / "receiver.pcapng", ["infiniband.bth.opcode", "infiniband.bth.psn"])
    psns = [frame["infiniband.bth.psn"] for frame in frames]
    victims = [at + 1 for at in range(500, len(frames) - 2000, 997)
               if frames[at]["infiniband.bth.opcode"] == "7" and psns.count(psns[at]) == 1]
    output("editcap", tmp_path / "receiver.pcapng", tmp_path / "holed.pcapng", *victims)
    report = analyze(tmp_path / "holed.pcapng")
    assert report["missed_by_capture"] == len(victims) > 20
    assert report["lost_packets"] == truth["lost"] > 0


@pytest.mark.parametrize("operation", ["write", "read", "send", "faa"])
def test_a_live_run_without_faults_has_no_finding(operation, tmp_path):
    perf(f"{operation} --iters 200 --qps 3", "--pcap", tmp_path / "live.pcap")
    report = analyze(tmp_path / "live.pcap")
    assert report["psn_gaps"] == report["bad_icrc"] == report["lost_packets"] == 0
    assert all(flow["partner"] is not None for flow in report["flows"])


@pytest.mark.parametrize("fault, kind", [("loss", "loss"), ("corrupt", "bad_icrc"),
                                         ("reorder", "reordering")])
def test_a_live_run_shows_its_fault(fault, kind, tmp_path):
    perf(f"read --iters 300 --{fault} 1%", "--pcap", tmp_path / "live.pcap")
    found = problems(analyze(tmp_path / "live.pcap"))
    assert kind in found and not {"reused_psn", "unexpected_response"} & set(found)


def test_a_lossy_ping_pong_that_reuses_its_buffer_shows_no_protocol_error(tmp_path):
    perf("send --lat --iters 500 --loss 3%", "--pcap", tmp_path / "live.pcap")
    report = analyze(tmp_path / "live.pcap")
    assert report["retransmits"] > report["reused_psns"] == report["unexpected_responses"] == 0


@pytest.mark.skipif(not CAPTURES.is_dir(), reason="UROCE_CAPTURES names no directory")
def test_public_captures_have_no_loss():
    paths = sorted(CAPTURES.glob("*.pcap"))
    for path in paths:
        report = analyze(path)
        assert report["roce_packets"] == sum(map(bool, tshark(path, ["infiniband.bth.psn"])))
        assert report["bad_icrc"] == report["unchecked_icrc"] == report["lost_packets"] == 0
        assert report["psn_gaps"] == report["retransmits"] == 0 and not problems(report)
    assert len(paths) > 10
    assert [exchange["outcome"] for exchange in analyze(CAPTURES / "rxe-rping.pcap")["cm"]] == [
        "disconnected"]


def write(psn, mtu=1024):
    return [packet(WRITE_FIRST, psn, reth(2 * mtu + 8) + bytes(mtu)),
            packet(WRITE_MIDDLE, psn + 1, bytes(mtu)), packet(WRITE_LAST, psn + 2, bytes(8))]


def corrupted(frame):
    return frame[:-5] + b"\xff" + frame[-4:]


GOOD = [send(0), ack(0)]
# The frames, the only problem that they show, and the first frame that shows it.
MISTAKES = {
    "few buffers": (GOOD + [send(1), ack(1, 0x2c), 640, send(1), ack(1)], "rnr", 4),
    "wrong priority": (GOOD + [pause(4), send(2), ack(1, 0x60), send(1), send(2), ack(2)],
                       "pfc_priority", 3),
    "no more CNPs": (GOOD + [packet(CNP, 0, bytes(16), back=True), send(1, tos=0x6b), ack(1), 20000,
                             send(2, tos=0x6b), ack(2)], "no_cnp", 4),
    "no ACK, and no resend": (GOOD + [send(1), 2000000, send(0, qp=1)], "no_answer", 3),
    "no CNP": (GOOD + [send(1, tos=0x6b), send(2, tos=0x6b), ack(2)], "no_cnp", 3),
    "small MTU, after the link": (GOOD + [write(1)[2], ack(1, 0x60), 9000, write(1)[2], 9000,
                                          write(1)[2]], "mtu", 3),
    "small MTU, before it": (GOOD + [*write(1), ack(1, 0x60), *write(1), 9000, *write(1)],
                             "mtu", 7),
    "bad key": (GOOD + [send(1), ack(1, 0x62)], "remote_access", 4),
    "invalid": (GOOD + [send(1), ack(1, 0x61)], "invalid_request", 4),
    "failed": (GOOD + [send(1), ack(1, 0x63)], "remote_operation", 4),
    "damage": (GOOD + [corrupted(send(1))], "bad_icrc", 3),
    "dead peer": (GOOD + [send(1), 9000, send(1), 9000, send(1)], "no_answer", 4),
    "lost ACK": (GOOD + [send(1), 9000, send(1), ack(1)], "timeout", 4),
    "reordering": (GOOD + [send(2), send(1), send(3), ack(3)], "reordering", 3),
    "resends lost too": (GOOD + [send(2), ack(1, 0x60), send(5), send(4), *map(send, range(1, 6)),
                                 ack(5)], "loss", 3),
    "loss at the wrap": ([send(-2), send(0), ack(-1, 0x60), send(-1), send(0), ack(0)], "loss", 2),
    "lost response": ([packet(READ, 0, reth(1024)), *read_response(0, 4)[::3],
                       packet(READ, 1, reth(768)), *read_response(1, 3)], "loss", 3),
    "cut short": (GOOD + [send(1)[:50]], "malformed", 3),
}
CONSEQUENCES = {"mtu": {"loss", "timeout", "no_answer"}, "no_answer": {"timeout"},
                "pfc_priority": {"loss"}}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_planted_mistake_is_found(name, dissect):
    frames, kind, frame = MISTAKES[name]
    found = problems(dissect(frames))
    assert list(found)[0] == kind and set(found) <= {kind} | CONSEQUENCES.get(kind, set())
    assert found[kind]["frames"][0] == frame and found[kind]["remedy"]


@pytest.mark.parametrize("frames", [
    GOOD + [pause(3), send(1), ack(1)],
    GOOD + [send(1, tos=0x6b), packet(CNP, 0, bytes(16), back=True), ack(1)],
    GOOD + [send(2), ack(2)],
    [packet(READ, 0, reth(1024)), packet(READ, 4, reth(768)), send(7), *read_response(0, 4),
     *read_response(4, 3), ack(7)],
    [send(0), send(0, qp=1), ack(0, qp=1), send(1, qp=1), ack(0), ack(1, qp=1)],
    [send(0), send(0, qp=1), ack(0, qp=1), ack(0), send(1), ack(1), send(1, qp=1), ack(1, qp=1)],
    GOOD + [pause(4), send(1), ack(1)],
    GOOD + [send(1, tos=0x6b), ack(1)],
    GOOD + [write(1)[2], ack(3), write(4)[2], ack(6)],
    GOOD + [send(1), ack(1), 2000000, *GOOD, send(1), ack(1)],
], ids=["pause", "CNP", "missed", "READs", "twin PSNs", "twins crossed", "harmless pause",
        "last mark", "missed first packets", "reused QP"])
def test_what_only_looks_like_a_mistake_is_not_one(frames, dissect):
    report = dissect(frames)
    assert not problems(report) and report["retransmits"] == 0


def msg(psn, text, **options):
    return packet(SEND_ONLY, psn, text.encode().ljust(16), **options)


def put(psn, offset=0, rkey=7, size=16):
    return packet(WRITE_ONLY, psn, reth(size, offset, rkey) + bytes(size))


def read(psn, length, offset=0, rkey=7):
    return packet(READ, psn, reth(length, offset, rkey))


def add(psn, amount):
    return packet(0x14, psn, struct.pack(">QIQQ", 0x1000, 7, amount, 0))


def read_only(psn, size=16):
    return packet(0x10, psn, bytes(4 + size), back=True)


def atomic_ack(psn):
    return packet(0x12, psn, bytes(12), back=True)


def connection(text, first=0, count=3):
    return [frame for n in range(count)
            for frame in (msg(first + n, f"{text} {n}"), ack(first + n, msn=n + 1))]


def corrupt_start(frame):
    return frame[:56] + b"\xff" + frame[57:]


TALK = connection("old", 100)
PING_PONG = [msg(0, "a"), ack(0), msg(50, "b", back=True), packet(0x11, 50, bytes(4))]
FETCHED = [read(0, 1024), *read_response(0, 4)]
# The frames, and the numbers of those at fault.
REUSED = {
    "opcode": (TALK + [9000, put(102), ack(102, msn=3)], [7]),
    "length": (GOOD + [9000, send(0, 32), ack(0)], [3]),
    "payload": (TALK + [9000, msg(101, "new"), ack(102, msn=3)], [7]),
    "payload, after a reply": (PING_PONG + [9000, msg(0, "c"), ack(0), msg(1, "d"), ack(1)], [5]),
    "end of a payload": ([send(0, 1024), packet(SEND_ONLY, 0, bytes(1023) + b"!")], [2]),
    "address": ([put(0), ack(0), 9000, put(0, 64), ack(0)], [3]),
    "rkey": ([put(0), 9000, put(0, rkey=8)], [2]),
    "operand": ([add(0, 1), atomic_ack(0), 9000, add(0, 2), atomic_ack(0)], [3]),
    "at once": ([msg(0, "a"), msg(0, "b"), ack(0)], [2]),
    "after a NAK": (GOOD + [send(1), ack(1, 0x2c), 640, put(1), ack(1)], [5]),
    "tried again": (TALK + [put(102), 9000, put(102), 9000, put(102)], [7, 8, 9]),
    "after a long silence": (TALK + [2000000, put(102), ack(102, msn=3)], [7]),
    "only one end reset": (TALK + [9000, msg(100, "new"), ack(102, msn=3)], [7]),
    "a whole message": ([*write(0), ack(2), packet(WRITE_FIRST, 0, reth(2056, 8) + bytes(1024)),
                         *write(0)[1:], ack(2)], [5, 6, 7]),
    "one direction": ([send(0), send(1), 9000, put(1), send(2)], [3]),
    "at the wrap": ([read(-2, 1024), *read_response(-2, 4), 9000, send(1)], [6]),
    "a SEND within a READ": (FETCHED + [9000, send(3), ack(3)], [6]),
    "a READ within a READ": (FETCHED + [9000, read(3, 256, 4096), read_only(3, 256)], [6]),
    "a READ of another length": (FETCHED + [9000, read(0, 1000)], [6]),
    "a longer READ": (FETCHED + [9000, read(0, 2048)], [6]),
    "a READ with another key": (FETCHED + [9000, read(2, 512, 512, rkey=8)], [6]),
    "before the MTU is known": ([read(0, 1024), send(1), *read_response(0, 4), ack(3)], [2]),
    "with no MTU at all": ([read(0, 10000), send(2)], [2]),
}
UNEXPECTED = {
    "ACK far ahead": (TALK + [ack(5000, msn=3)], [7]),
    "ACK of a first request, ahead": ([send(0), ack(100, msn=1)], [2]),
    "ACK ahead, then less": (TALK + [ack(105, msn=4), send(103), ack(103, msn=4)], [7]),
    "ACK before its request": (TALK + [ack(103, msn=3), 9000, send(103), ack(103, msn=4)], [7]),
    "ACK behind": (TALK + [ack(50, msn=3)], [7]),
    "ACK just behind, later": (TALK + [20000, ack(97)], [7]),
    "NAK ahead": (TALK + [ack(150, 0x60, msn=3)], [7]),
    "NAK behind": (TALK + [ack(50, 0x60, msn=3)], [7]),
    "another rq_psn": ([send(100), ack(7, 0x60), 9000, send(100), 9000, send(100)], [2]),
    "READ response to a SEND": (GOOD + [send(1), read_only(1), ack(1)], [4]),
    "atomic ACK to a READ": ([read(0, 16), atomic_ack(0), read_only(0)], [2]),
    "a response too many": (FETCHED + [read_only(4), send(4), ack(4)], [6]),
}


@pytest.mark.parametrize("name", REUSED)
def test_a_reused_psn_is_neither_loss_nor_a_retransmission(name, dissect):
    frames, culprits = REUSED[name]
    report = dissect(frames)
    assert set(problems(report)) - {"rnr"} == {"reused_psn"}
    assert problems(report)["reused_psn"]["frames"] == culprits
    assert report["reused_psns"] == report["flows"][0]["reused_psns"] == len(culprits)
    assert report["retransmits"] == report["timeouts"] == report["lost_packets"] == 0


@pytest.mark.parametrize("name", UNEXPECTED)
def test_a_response_to_what_was_never_sent_is_not_loss(name, dissect):
    frames, culprits = UNEXPECTED[name]
    report = dissect(frames)
    found = problems(report)
    assert list(found)[0] == "unexpected_response" and report["lost_packets"] == 0
    assert found["unexpected_response"]["frames"] == culprits
    assert report["unexpected_responses"] == report["flows"][1]["unexpected_responses"] == 1
    assert not any("Mend the loss" in finding["remedy"] for finding in found.values())


def test_a_snap_length_hides_only_what_it_cuts_off(dissect):
    assert dissect(REUSED["address"][0], snap=64)["reused_psns"] == 1
    assert dissect(REUSED["end of a payload"][0], snap=128)["reused_psns"] == 0
    retried = FETCHED + [9000, read(2, 512, 512), send(4), ack(4)]
    assert dissect(retried, snap=60)["reused_psns"] == 0
    damaged = [send(0), ack(0), corrupt_start(send(1, 200)), send(2), ack(1, 0x60), send(1, 200)]
    assert list(problems(dissect(damaged, snap=128))) == ["loss"]


# The frames, and how many of them are retransmissions.
INNOCENT = {
    "the rest of a READ": (FETCHED + [9000, read(2, 512, 512)], 1),
    "one packet of a READ": (FETCHED + [read(1, 256, 256), read(0, 256), read(1, 768, 256)], 3),
    "READ retries, one direction": ([read(0, 9000), read(9, 64), 9000, read(2, 1024, 2048),
                                     read(2, 6952, 2048), read(9, 64)], 3),
    "a retry of a part comes first": ([read(1, 256, 256), *read_response(0, 8)[5:], 9000,
                                       read(1, 1792, 256)], 1),
    "a changed buffer, asked for": (GOOD + [msg(1, "a"), ack(1, 0x2c), msg(1, "b"), ack(1)], 1),
    "a buffer used again": (PING_PONG + [9000, msg(0, "c"), ack(0), msg(1, "c"), ack(1)], 1),
    "and posted again": (PING_PONG + [msg(1, "c"), 9000, msg(0, "c"), ack(1)], 1),
    "a damaged original": (GOOD + [corrupted(send(1)), 9000, send(1), ack(1)], 1),
    "ACKs from before the start": ([send(100), ack(40), send(101), ack(99), ack(101)], 0),
    "a resend comes first": ([write(0)[1], ack(100, msn=15)], 0),
    "and asks for the next": ([write(0)[1], ack(3, 0x60), write(1)[1], ack(2)], 0),
    "a late one of those": ([send(100), ack(100, msn=9), ack(40, msn=4)], 0),
    "a NAK from before the start": ([send(100), ack(98, 0x60), send(98), send(99), send(100),
                                     ack(100)], 3),
    "the last request is missed": (TALK + [ack(103, msn=4)], 0),
    "the last requests are missed": (TALK + [ack(5000, msn=200)], 0),
    "many requests are missed": (TALK + [ack(5000, msn=3), 9000, send(5001), ack(5001, msn=4)], 0),
    "a READ is missed": (TALK + read_response(103, 40), 0),
    "requests take another path": (GOOD + [ack(50), ack(100), ack(150)], 0),
    "an ACK overtakes in the mirror": (GOOD + [ack(2), send(1), send(2), send(3), ack(3)], 0),
    "reconnected at once": (TALK + connection("new", 100, 5), 0),
    "reconnected at another PSN": (TALK + [9000] + connection("new", 101), 0),
    "reconnected far away": (TALK + connection("new", 2**23 + 9) + connection("new", 100), 0),
    "reconnected after one message": ([put(0), ack(0, msn=1), 2000000, *connection("new")], 0),
    "reconnected after a failure": ([put(0), ack(0, 0x62), *connection("new")], 0),
    "reconnected, one direction": (TALK[::2] + [9000] + connection("new", 100, 5)[::2], 0),
    "reconnected to another QP": (TALK + [20000, send(7, qp=1), ack(7, msn=1)], 0),
    "UC": ([packet(0x24, 0, b"abcd"), 9000, packet(0x24, 0, b"efgh")], 0),
}


@pytest.mark.parametrize("name", INNOCENT)
def test_what_only_looks_like_a_protocol_error_is_not_one(name, dissect):
    frames, retransmits = INNOCENT[name]
    assert pick(dissect(frames), "reused_psns", "unexpected_responses", "retransmits") == {
        "reused_psns": 0, "unexpected_responses": 0, "retransmits": retransmits}


def packets_of(path):
    output("editcap", "-F", "nsecpcap", path, path.with_suffix(".plain"))
    data, at, packets = path.with_suffix(".plain").read_bytes(), 24, []
    while at < len(data):
        end = at + 16 + struct.unpack_from("<I", data, at + 8)[0]
        packets.append(data[at:end])
        at = end
    return data[:24], packets


def poor_captures(path, count):
    """Parts of a capture, of which some miss packets, or have one direction, or are cut short."""
    (header, packets), chance = packets_of(path), random.Random(1)
    for _ in range(count):
        start, snap = chance.randrange(len(packets) - 100), chance.choice([60, 128, 9000, 9000])
        first = next(entry for entry in packets[start:] if entry[28:30] != PAUSE_TYPE)
        missed, source = chance.choice([0, 0, 0.01, 0.2]), chance.choice([None] * 3 + [first])
        yield header + b"".join(
            entry[:8] + struct.pack("<I", min(len(entry) - 16, snap)) + entry[12:16 + snap]
            for entry in packets[start:start + chance.choice([100, 1000, 5000])]
            if chance.random() >= missed and (source is None or entry[22:28] == source[22:28]))


@pytest.mark.parametrize("where", ["sender", "receiver"])
@pytest.mark.parametrize("arguments", ["", "--read", "--selective_recovery 0",
                                       "--read --selective_recovery 0",
                                       "--senders 8 --ms 3 --pfc off --cc none"])
def test_no_poor_capture_of_a_lossy_run_shows_a_protocol_error(arguments, where, tmp_path):
    _, whole = simulate(f"{ONE} --loss 0.02 {arguments}", where, tmp_path)
    assert whole["retransmits"] > 100
    reports = [whole]
    for capture in poor_captures(tmp_path / f"{where}.pcapng", 25):
        (tmp_path / "poor.pcap").write_bytes(capture)
        reports.append(analyze(tmp_path / "poor.pcap"))
    assert not any(report["reused_psns"] or report["unexpected_responses"] for report in reports)


def test_a_large_packet_into_silence_has_two_causes(dissect):
    found = problems(dissect(GOOD + [send(1, 1024), 9000] * 4))
    assert "unless the peer" in found["mtu"]["text"] and "no_answer" in found


@pytest.mark.programs
@pytest.mark.parametrize("snap", [128, 9000])
def test_a_rejected_connection(host, snap):
    host.run("uroce run --pcap cm.pcap -- rping -c -a 192.0.2.1 -C 1", status=255)
    output("editcap", "-s", snap, host.home / "cm.pcap", host.home / "cut.pcap")
    report = analyze(host.home / "cut.pcap")
    assert [exchange["outcome"] for exchange in report["cm"]] == ["rejected"]
    assert "port 7174" in problems(report)["cm_rejected"]["text"]


def test_the_plot_and_the_table_keep_a_name_as_text(tmp_path):
    path = os.fsdecode(os.fsencode(tmp_path) + b"/<b>&\"\x1b[2J\xff\n.pcap")
    Path(path).write_bytes(pcap(MISTAKES["loss at the wrap"][0]))
    table = output(UROCE, "analyze", path, "--plot", tmp_path / "plot.svg")
    assert "\x1b" not in table and "Remedy" in table
    assert "<b>&" in "".join(xml.parse(tmp_path / "plot.svg").getroot().itertext())
    assert "<b>&" in analyze(path)["file"]
