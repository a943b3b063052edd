# SPDX-License-Identifier: BSD-3-Clause
"""'uroce analyze' reads one conversation alike, however it was captured."""

import fcntl
import gzip
import json
import struct
import subprocess
import termios
import zlib

import pytest
from scapy.layers.inet import GRE, IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.layers.vxlan import VXLAN

from roce import ack, analyze, pcap, send
from support import TIMEOUT, UROCE, output, run, started, tshark, wait_until

FRAMES = [send(0, 200), send(2, 200), ack(1, 0x60), send(1, 200), send(2, 200), ack(2)]
EXPECTED = {"roce_packets": 6, "psn_gaps": 1, "lost_packets": 1, "retransmits": 2, "naks": 1,
            "bad_icrc": 0, "unchecked_icrc": 0, "seconds": 25e-6, "warnings": []}
OUTER = Ether(src="02:00:00:00:00:07", dst="02:00:00:00:00:08") / IP(src="10.0.0.1", dst="10.0.0.2")


def each(change, **options):
    return pcap([bytes(change(frame)) for frame in FRAMES], **options)


FORMS = {
    "plain": pcap(FRAMES),
    "big-endian": pcap(FRAMES, order=">"),
    "nanoseconds": pcap(FRAMES, nano=True),
    "big-endian nanoseconds": pcap(FRAMES, order=">", nano=True),
    "gzip": gzip.compress(pcap(FRAMES)),
    "cooked": each(lambda frame: struct.pack(">3H8s", 0, 1, 6, frame[6:12]) + frame[12:], link=113),
    "cooked 2": each(lambda frame: struct.pack(">2s2xIH2B8s", frame[12:14], 2, 1, 0, 6, frame[6:12])
                     + frame[14:], link=276),
    "raw IP": each(lambda frame: frame[14:], link=101),
    "VLAN": each(lambda frame: frame[:12] + b"\x81\0\x60\5" + frame[12:]),
    "QinQ": each(lambda frame: frame[:12] + b"\x88\xa8\0\7\x81\0\x60\5" + frame[12:]),
    "ERSPAN I": each(lambda frame: OUTER / GRE(proto=0x88be) / frame),
    "ERSPAN II": each(lambda frame: OUTER / GRE(proto=0x88be, seqnum_present=1)
                      / (b"\x10" + bytes(7) + frame)),
    "ERSPAN III": each(lambda frame: OUTER / GRE(proto=0x22eb, seqnum_present=1)
                       / (b"\x20" + bytes(11) + frame)),
    "VXLAN": each(lambda frame: OUTER / UDP(dport=4789) / VXLAN(flags=8) / frame),
    "FCS": each(lambda frame: frame + struct.pack("<I", zlib.crc32(frame))),
}


def summary(report):
    return {key: report[key] for key in EXPECTED}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "capture"


@pytest.mark.parametrize("form", FORMS)
def test_form(form, path):
    path.write_bytes(FORMS[form])
    assert summary(analyze(path)) == EXPECTED


def test_tshark_takes_the_forms_for_what_they_claim_to_be(tmp_path):
    for number, data in enumerate(FORMS.values()):
        (tmp_path / str(number)).write_bytes(data)
    # This has an interface for each, of several link types and resolutions.
    output("mergecap", "-a", "-I", "none", "-w", tmp_path / "all", *range(len(FORMS)), cwd=tmp_path)
    psns = [row["infiniband.bth.psn"] for row in tshark(tmp_path / "all", ["infiniband.bth.psn"])]
    assert psns == list("021122") * len(FORMS)
    assert analyze(tmp_path / "all")["roce_packets"] == len(psns)


def test_pcapng_in_either_byte_order(path, tmp_path):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(">II", kind, len(body) + 12) + body + struct.pack(">I", len(body) + 12)

    path.write_bytes(FORMS["nanoseconds"])
    output("editcap", "-F", "pcapng", "-a", "2:a comment", path, tmp_path / "ng")
    assert summary(analyze(tmp_path / "ng")) == EXPECTED
    path.write_bytes(block(0x0a0d0d0a, struct.pack(">IHHq", 0x1a2b3c4d, 1, 0, -1))
                     + block(1, struct.pack(">HHI", 1, 0, 0))
                     + b"".join(block(6, struct.pack(">5I", 0, 0, 5 * at, len(frame), len(frame))
                                      + frame) for at, frame in enumerate(FRAMES)))
    assert summary(analyze(path)) == EXPECTED


@pytest.mark.parametrize("source, dest, version", [("fd00::1", "fd00::2", 2),
                                                   ("fe80::1,v1", "fe80::2", 1)])
def test_ipv6_and_rocev1(source, dest, version, path):
    output(UROCE, "pktgen", "--ip", source, "--to", dest, "--pcap", path, "--count", "9")
    flow, = analyze(path)["flows"]
    assert (flow["dest"], flow["roce_version"], flow["packets"]) == (dest, version, 9)
    assert flow["bad_icrc"] == 0


@pytest.mark.parametrize("form", ["plain", "gzip"])
def test_standard_input(form):
    done = subprocess.run([UROCE, "analyze", "-", "--json"], input=FORMS[form], timeout=TIMEOUT,
                          capture_output=True)
    assert summary(json.loads(done.stdout)) == EXPECTED


def test_an_interrupt_gives_the_result_so_far():
    with started(UROCE, "analyze", "-", "--json", stdin=subprocess.PIPE) as process:
        process.stdin.write(FORMS["plain"])
        wait_until(lambda: fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4)) == bytes(4))
        process.terminate()
        assert process.wait(TIMEOUT) == 0
        report = json.loads(process.stdout.read())
        assert "was stopped" in report["warnings"][0] and report["roce_packets"] == 6


def test_other_traffic_and_a_frame_that_is_seen_on_two_interfaces(path):
    other = bytes(OUTER / TCP(dport=4791))
    path.write_bytes(pcap([other, *FRAMES[:3], b"\xff" * 60, b"", *FRAMES[3:]]))
    assert summary(analyze(path)) == {**EXPECTED, "seconds": 40e-6}
    path.write_bytes(pcap([struct.pack(">2s2xIH2B8x", frame[12:14], index, 1, 0, 6) + frame[14:]
                           for frame in FRAMES for index in (2, 3)], link=276))
    report = analyze(path)
    assert (report["capture_copies"], report["retransmits"], report["naks"]) == (6, 2, 1)


def test_a_short_snap_length_leaves_the_icrc_unchecked(path):
    path.write_bytes(pcap(FRAMES, snap=64))
    assert summary(analyze(path)) == {**EXPECTED, "unchecked_icrc": 4}
    path.write_bytes(pcap(FRAMES, snap=46))
    assert "capture 128 bytes" in analyze(path)["warnings"][0]


@pytest.mark.parametrize("data", [pcap(FRAMES + [send(3)])[:-9],
                                  gzip.compress(pcap(FRAMES + [send(3, 200)]), 0)[:-99]],
                         ids=["plain", "gzip"])
def test_a_file_that_is_cut_off_gives_the_result_so_far(data, path):
    path.write_bytes(data)
    done = run(UROCE, "analyze", path, "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 0 and "cut off" in done.stderr and "cut off" in report["warnings"][0]
    assert {**summary(report), "warnings": []} == EXPECTED


@pytest.mark.parametrize("data, words", [
    (b"", "it is empty"), (b"text", "too short"), (b"\x1b[2J" * 20, "not a capture"),
    (b"\x28\xb5\x2f\xfd" * 9, "zstd -dc"), (b"\x1f\x8b" + bytes(40), "damaged"),
    (pcap([bytes(OUTER / TCP())]), "holds no RoCE"), (pcap(FRAMES, link=147), "link type"),
], ids=range(7))
def test_a_file_that_is_no_capture_of_roce_says_so(data, words, path):
    path.write_bytes(data)
    done = run(UROCE, "analyze", path, "--json")
    assert (done.returncode, done.stdout) == (1, "") and words in done.stderr


def test_a_file_that_cannot_be_read_or_would_be_overwritten(path):
    assert "No such file" in run(UROCE, "analyze", path).stderr
    assert "Is a directory" in run(UROCE, "analyze", path.parent).stderr
    path.write_bytes(FORMS["plain"])
    assert run(UROCE, "analyze", path, "--plot", path).returncode == 2
    assert path.read_bytes() == FORMS["plain"]


@pytest.mark.parametrize("tail, words", [
    (struct.pack("<II", 6, 13) + bytes(40), "length"),
    (struct.pack("<IIII", 99, 16, 0, 20), "length"),
    (struct.pack("<8I", 6, 32, 0, 0, 0, 500, 500, 32), "length"),
    (struct.pack("<8I", 6, 32, 7, 0, 0, 0, 0, 32), "interface"),
    (struct.pack("<II", 99, 1 << 20) + bytes(600000), "cut off"),
    (struct.pack("<II", 99, 1 << 20) + bytes((1 << 20) - 8), None),
], ids=["odd length", "two lengths", "long frame", "no such interface", "cut", "large and unknown"])
def test_a_damaged_block_of_pcapng_gives_the_result_so_far(tail, words, path, tmp_path):
    path.write_bytes(FORMS["plain"])
    output("editcap", "-F", "pcapng", path, tmp_path / "ng")
    path.write_bytes((tmp_path / "ng").read_bytes() + tail)
    report = analyze(path)
    assert {**summary(report), "warnings": []} == EXPECTED
    assert (words in report["warnings"][0]) if words else report["warnings"] == []
