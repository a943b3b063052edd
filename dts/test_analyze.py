# SPDX-License-Identifier: BSD-3-Clause
"""What 'uroce analyze' concludes: beside the simulator's record, and about planted mistakes."""

import json
import os
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest

from roce import (CNP, READ, WRITE_FIRST, WRITE_LAST, WRITE_MIDDLE, ack, analyze, packet, pause,
                  pcap, problems, read_response, reth, send)
from support import UROCE, output, perf, tshark

CAPTURES = Path(os.environ.get("UROCE_CAPTURES", "/nonexistent"))
ONE = "incast --senders 1 --ms 10"


def simulate(arguments, where, tmp_path):
    path = tmp_path / f"{where}.pcapng"
    record = output(UROCE, "sim", *arguments.split(), "--json", "--pcap", path, "--pcap-at", where)
    return json.loads(record), analyze(path)


def pick(report, *keys):
    return {key: report[key] for key in keys}


@pytest.fixture
def study(tmp_path):
    def study(frames, *options):
        (tmp_path / "planted.pcap").write_bytes(pcap(frames))
        return analyze(tmp_path / "planted.pcap", *options)
    return study


@pytest.mark.parametrize("where", ["sender", "receiver"])
@pytest.mark.parametrize("arguments", ["--loss 0.001", "--loss 0.0003 --selective_recovery 0"])
def test_each_loss_and_resend_is_counted_on_either_side_of_it(arguments, where, tmp_path):
    record, report = simulate(f"{ONE} {arguments}", where, tmp_path)
    assert report["lost_packets"] == record["lost"] > 10
    assert pick(report, "retransmits", "naks") == pick(record, "retransmits", "naks")
    assert report["psn_gaps"] == (record["lost"] if where == "receiver" else 0)
    assert list(problems(report)) == ["loss"] and report["missed_by_capture"] == 0


@pytest.mark.parametrize("where", ["sender", "receiver"])
def test_reads_lose_responses_and_requests(where, tmp_path):
    record, report = simulate(f"{ONE} --read --loss 0.001", where, tmp_path)
    assert report["lost_packets"] == record["lost"] + record["lost_back"] > 10
    assert report["retransmits"] == record["retransmits"]


@pytest.mark.parametrize("recovery", ["", "--selective_recovery 0"])
def test_under_heavy_loss_the_sender_is_still_followed_exactly(recovery, tmp_path):
    record, report = simulate(f"{ONE} --loss 0.02 {recovery}", "sender", tmp_path)
    keys = "retransmits", "naks", "timeouts"
    assert pick(report, *keys) == pick(record, *keys) and record["timeouts"] > 5


def test_under_heavy_loss_a_packet_that_is_lost_twice_counts_once(tmp_path):
    record, sent = simulate(f"{ONE} --loss 0.02", "sender", tmp_path)
    _, report = simulate(f"{ONE} --loss 0.02", "receiver", tmp_path)
    lost_resends = record["retransmits"] - report["retransmits"]
    assert 0 < lost_resends < 0.04 * record["retransmits"]
    # What is on its way at the end is the sender's alone.
    assert 0 <= record["lost"] - lost_resends - report["lost_packets"] <= 3
    assert set(problems(report)) == set(problems(sent)) == {"loss", "timeout"}


def test_a_full_buffer_is_not_blamed_on_the_capture_or_on_reordering(tmp_path):
    _, report = simulate("misplaced --ms 10 --cc none", "receiver", tmp_path)
    assert report["lost_packets"] > 1000
    assert report["missed_by_capture"] == report["reordered"] == 0


def test_marks_cnps_and_pauses(tmp_path):
    record, report = simulate("incast --ms 10", "receiver", tmp_path)
    assert report["ecn_marks"] == record["marks"] > 0 and report["cnps"] == record["cnps"] > 0
    assert not problems(report) and len(report["flows"]) == 16
    _, report = simulate("incast --ms 10 --cc none", "sender", tmp_path)
    times = tshark(tmp_path / "sender.pcapng", ["macc.cbfc.pause_time.c3"])
    pauses = times.count({"macc.cbfc.pause_time.c3": "65535"})
    assert report["pfc_pauses"] == report["pauses_by_priority"][3] == pauses > 0
    assert [finding["kind"] for finding in report["findings"]] == ["pfc"]


def test_goodput_is_the_simulators(tmp_path):
    record, report = simulate(ONE, "receiver", tmp_path)
    data, acks = report["flows"]
    assert data["goodput_gbps"] == pytest.approx(record["goodput_gbps"], rel=0.01)
    assert (data["partner"], acks["partner"]) == (1, 0) and data["source_qpn"] == acks["dest_qpn"]
    assert data["mtu"] == 1024 and report["findings"] == []


def test_what_only_the_capture_missed_is_told_from_loss(tmp_path):
    record, _ = simulate(f"{ONE} --loss 0.0005", "receiver", tmp_path)
    frames = tshark(tmp_path / "receiver.pcapng", ["infiniband.bth.opcode", "infiniband.bth.psn"])
    psns = [frame["infiniband.bth.psn"] for frame in frames]
    victims = [at + 1 for at in range(500, len(frames) - 2000, 997)
               if frames[at]["infiniband.bth.opcode"] == "7" and psns.count(psns[at]) == 1]
    output("editcap", tmp_path / "receiver.pcapng", tmp_path / "holed.pcapng", *victims)
    report = analyze(tmp_path / "holed.pcapng")
    assert report["missed_by_capture"] == len(victims) > 20
    assert report["lost_packets"] == record["lost"] > 0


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
    assert kind in problems(analyze(tmp_path / "live.pcap"))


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


def spoilt(frame):
    return frame[:-5] + b"\xff" + frame[-4:]


WELL = [send(0), ack(0)]
# The frames, the only problem that they show, and the first frame that shows it.
MISTAKES = {
    "few buffers": (WELL + [send(1), ack(1, 0x2c), 640, send(1), ack(1)], "rnr", 4),
    "wrong priority": (WELL + [pause(4), send(2), ack(1, 0x60), send(1), send(2), ack(2)],
                       "pfc_priority", 3),
    "no more CNPs": (WELL + [packet(CNP, 0, bytes(16), back=True), send(1, tos=0x6b), ack(1), 20000,
                             send(2, tos=0x6b), ack(2)], "no_cnp", 4),
    "no ACK, and no resend": (WELL + [send(1), 2000000, send(0, qp=1)], "no_answer", 3),
    "no CNP": (WELL + [send(1, tos=0x6b), send(2, tos=0x6b), ack(2)], "no_cnp", 3),
    "small MTU, after the link": (WELL + [write(1)[2], ack(1, 0x60), 9000, write(1)[2], 9000,
                                          write(1)[2]], "mtu", 3),
    "small MTU, before it": (WELL + [*write(1), ack(1, 0x60), *write(1), 9000, *write(1)],
                             "mtu", 7),
    "bad key": (WELL + [send(1), ack(1, 0x62)], "remote_access", 4),
    "invalid": (WELL + [send(1), ack(1, 0x61)], "invalid_request", 4),
    "failed": (WELL + [send(1), ack(1, 0x63)], "remote_operation", 4),
    "damage": (WELL + [spoilt(send(1))], "bad_icrc", 3),
    "dead peer": (WELL + [send(1), 9000, send(1), 9000, send(1)], "no_answer", 4),
    "lost ACK": (WELL + [send(1), 9000, send(1), ack(1)], "timeout", 4),
    "reordering": (WELL + [send(2), send(1), send(3), ack(3)], "reordering", 3),
    "loss at the wrap": ([send(-2), send(0), ack(-1, 0x60), send(-1), send(0), ack(0)], "loss", 2),
    "lost response": ([packet(READ, 0, reth(1024)), *read_response(0, 4)[::3],
                       packet(READ, 1, reth(768)), *read_response(1, 3)], "loss", 3),
    "cut short": (WELL + [send(1)[:50]], "malformed", 3),
}
CONSEQUENCES = {"mtu": {"loss", "timeout", "no_answer"}, "no_answer": {"timeout"},
                "pfc_priority": {"loss"}}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_planted_mistake_is_found(name, study):
    frames, kind, frame = MISTAKES[name]
    found = problems(study(frames))
    assert list(found)[0] == kind and set(found) <= {kind} | CONSEQUENCES.get(kind, set())
    assert found[kind]["frames"][0] == frame and found[kind]["remedy"]


@pytest.mark.parametrize("frames", [
    WELL + [pause(3), send(1), ack(1)],
    WELL + [send(1, tos=0x6b), packet(CNP, 0, bytes(16), back=True), ack(1)],
    WELL + [send(2), ack(2)],
    [packet(READ, 0, reth(1024)), packet(READ, 4, reth(768)), send(7), *read_response(0, 4),
     *read_response(4, 3), ack(7)],
    [send(0), send(0, qp=1), ack(0, qp=1), send(1, qp=1), ack(0), ack(1, qp=1)],
    [send(0), send(0, qp=1), ack(0, qp=1), ack(0), send(1), ack(1), send(1, qp=1), ack(1, qp=1)],
    WELL + [pause(4), send(1), ack(1)],
    WELL + [send(1, tos=0x6b), ack(1)],
    WELL + [write(1)[2], ack(3), write(4)[2], ack(6)],
    WELL + [send(1), ack(1), 2000000, *WELL, send(1), ack(1)],
], ids=["pause", "CNP", "missed", "READs", "twin PSNs", "twins crossed", "harmless pause",
        "last mark", "missed first packets", "reused QP"])
def test_what_only_looks_like_a_mistake_is_not_one(frames, study):
    report = study(frames)
    assert not problems(report) and report["retransmits"] == 0


def test_a_large_packet_into_silence_has_two_causes(study):
    found = problems(study(WELL + [send(1, 1024), 9000] * 4))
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
