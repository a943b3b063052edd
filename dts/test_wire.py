# SPDX-License-Identifier: BSD-3-Clause
"""Our frames, read by scapy and tshark. Nothing here uses uroce's own parser or tables."""

import struct
import zlib

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap, wrpcap

from support import BUILD, output, perf, tshark

CONNECTED = {0: "P", 1: "P", 2: "P", 3: "imm P", 4: "P", 5: "imm P", 6: "reth P", 7: "P", 8: "P",
             9: "imm P", 10: "reth P", 11: "reth imm P"}
REQUESTS = {**CONNECTED, 12: "reth", 19: "atomic", 20: "atomic", 22: "ieth P", 23: "ieth P",
            29: "reth P"}
RESPONSES = {13: "aeth P", 14: "P", 15: "aeth P", 16: "aeth P", 17: "aeth", 18: "aeth original"}
OPCODES = {
    **REQUESTS, **RESPONSES,
    **{0x20 + code: parts for code, parts in CONNECTED.items()},
    0x1c: "feth reth", 0x64: "deth P", 0x65: "deth imm P",
    **{0xa0 + code: "xrc " + parts for code, parts in REQUESTS.items()},
    **{0xa0 + code: parts for code, parts in RESPONSES.items()},
    0xd3: "atomic masks", 0xd4: "atomic masks",
}
LENGTHS = [0, 1, 2, 3, 32, 33, 1022, 1023, 4096]

# Each header as programs/vectors.c fills it: its bytes, and what tshark should make of them.
HEADERS = {
    "deth": ("1112131400151617", {"deth.q_key": 0x11121314, "deth.srcqp": 0x151617}),
    "xrc": ("00212223", {}),
    "feth": ("00000011", {}),
    "reth": ("4142434445464748" "31323334" "51525354",
             {"reth.va": 0x4142434445464748, "reth.r_key": 0x31323334, "reth.dmalen": 0x51525354}),
    "atomic": ("4142434445464748" "31323334" "1112131415161718" "2122232425262728",
               {"reth.va": 0x4142434445464748, "reth.r_key": 0x31323334,
                "atomiceth.swapdt": 0x1112131415161718, "atomiceth.cmpdt": 0x2122232425262728}),
    "masks": ("3132333435363738" "5152535455565758", {}),
    "aeth": ("1f717273", {"aeth.syndrome": 0x1f, "aeth.msn": 0x717273}),
    "original": ("0102030405060708", {"atomicacketh.origremdt": 0x0102030405060708}),
    "imm": ("61626364", {"immdt": 61626364}),
    "ieth": ("61626364", {"ieth": 61626364}),
    "P": ("", {}),
}

IPV4 = {"ip.src": "192.0.2.1", "ip.dst": "192.0.2.2", "ip.ttl": "63", "ip.dsfield": "0x68",
        "ip.flags": "0x02", "ip.checksum.status": "1"}
IPV6 = {"ipv6.src": "2001:db8::1", "ipv6.dst": "2001:db8::2", "ipv6.hlim": "63",
        "ipv6.tclass": "0x00000068", "ipv6.flow": "0x05ba59"}
# The source port is the one that a ConnectX derived from this flow label.
UDP = {"udp.srcport": str(0xfa4f), "udp.dstport": "4791"}
VLAN = {"vlan.id": "100", "vlan.priority": "3"}
GRH = {"infiniband.grh.sgid": "fe80::1", "infiniband.grh.dgid": "fe80::2",
       "infiniband.grh.nxthdr": "27", "infiniband.grh.hoplmt": "63",
       "infiniband.grh.tclass": "104", "infiniband.grh.flowlabel": str(0x5ba59)}
# Source, destination, where the network header and the BTH start, and tshark's view.
FRAMINGS = {
    "ipv4": ("192.0.2.1", "192.0.2.2", 14, 42, {**IPV4, **UDP}),
    "ipv4-vlan": ("192.0.2.1,vlan=100", "192.0.2.2", 18, 46, {**IPV4, **UDP, **VLAN}),
    "ipv6": ("2001:db8::1", "2001:db8::2", 14, 62, {**IPV6, **UDP}),
    "ipv6-vlan": ("2001:db8::1,vlan=100", "2001:db8::2", 18, 66, {**IPV6, **UDP, **VLAN}),
    "rocev1": ("fe80::1,v1", "fe80::2", 14, 54, GRH),
}


def vectors(framing):
    lines = output(BUILD / "dts/vectors", *FRAMINGS[framing][:2]).splitlines()
    frames = [(int(code), int(length), bytes.fromhex(text))
              for code, length, text in map(str.split, lines)]
    assert {frame[:2] for frame in frames} == {
        (code, length) for code, parts in OPCODES.items()
        for length in (LENGTHS if "P" in parts else [0])}
    return frames


def scapy_icrc(frame):
    packet = Ether(frame)
    packet[BTH].icrc = None
    return bytes(packet)[-4:]


@pytest.mark.parametrize("framing", ["ipv4", "ipv4-vlan"])
def test_scapy_computes_the_same_icrc(framing):
    for code, length, frame in vectors(framing):
        assert scapy_icrc(frame) == frame[-4:], (code, length)
    assert scapy_icrc(frame[:-5] + b"?" + frame[-4:]) != frame[-4:]


@pytest.mark.parametrize("framing", ["ipv6", "ipv6-vlan", "rocev1"])
def test_zlib_computes_the_same_icrc_where_scapy_cannot(framing):
    network_at, bth_at = FRAMINGS[framing][2:4]
    variant = [1, 2, 3, 7, bth_at - network_at + 4] + ([] if framing == "rocev1" else [46, 47])
    for code, length, frame in vectors(framing):
        masked = bytearray(frame[network_at:-4])
        masked[0] |= 0x0f
        for at in variant:
            masked[at] = 0xff
        assert struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked)) == frame[-4:], (code, length)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_transport_bytes_are_as_specified(framing):
    for code, length, frame in vectors(framing):
        pad = -length % 4
        bth = struct.pack(">BBHII", code, (length & 1) << 7 | 0x40 | pad << 4, 0xffff, 0x0a0b0c,
                          (length & 2) << 30 | 0xd1d2d3)
        headers = bytes.fromhex("".join(HEADERS[part][0] for part in OPCODES[code].split()))
        payload = bytes((0x80 | i) & 0xff for i in range(length))
        assert frame[FRAMINGS[framing][3]:-4] == bth + headers + payload + bytes(pad)


def number(text):
    return int(text == "True") if text in ("True", "False") else int(text.replace(":", ""), 0)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_tshark_decodes_the_fields_that_we_meant(framing, tmp_path):
    frames, network = vectors(framing), FRAMINGS[framing][4]
    wrpcap(str(tmp_path / "all.pcap"), [frame for _, _, frame in frames], linktype=1)
    names = {name for _, fields in HEADERS.values() for name in fields} | {
        f"bth.{name}" for name in "opcode se m padcnt tver p_key destqp a psn".split()}
    rows = tshark(tmp_path / "all.pcap", [*network, *[f"infiniband.{name}" for name in names]])
    assert len(rows) == len(frames)
    for (code, length, _), row in zip(frames, rows):
        assert {name: row.pop(name) for name in network} == network
        meant = {"bth.opcode": code, "bth.se": length & 1, "bth.m": 1, "bth.padcnt": -length % 4,
                 "bth.tver": 0, "bth.p_key": 0xffff, "bth.destqp": 0x0a0b0c,
                 "bth.a": length >> 1 & 1, "bth.psn": 0xd1d2d3}
        found = {name[len("infiniband."):]: number(text) for name, text in row.items()}
        # Wireshark 4.0 knows only the BTH of XRC, FLUSH, atomic write and our own opcodes.
        if code < 0x80 and code not in (28, 29):
            for part in OPCODES[code].split():
                meant.update(HEADERS[part][1])
            assert found == meant, length
        else:
            assert meant.items() <= found.items(), length


@pytest.mark.parametrize("arguments, requests, responses", [
    ("write --size 2051", [6, 7, 8], {17}),
    ("write --size 33", [10], {17}),
    ("send --size 1025", [0, 2], {17}),
    ("send --size 0", [4], {17}),
    ("read --size 2050", [12], {13, 14, 15}),
    ("read --size 3", [12], {16}),
    ("cas", [19], {18}),
    ("faa", [20], {18}),
    ("write --transport uc --size 1025", [0x26, 0x29], set()),
    ("send --transport ud --size 1", [0x64], set()),
])
def test_live_traffic_is_what_the_operation_calls_for(arguments, requests, responses, tmp_path):
    path = tmp_path / "live.pcap"
    assert perf(arguments, "--mtu", 1024, "--iters", 3, "--pcap", path)["verified"]
    rows = tshark(path, ["ip.src", "infiniband.bth.opcode", "infiniband.bth.psn"])
    # A machine that stalls may add retransmissions, which repeat a PSN.
    sent = {int(row["infiniband.bth.psn"]): int(row["infiniband.bth.opcode"])
            for row in rows if row["ip.src"] == "198.18.0.1"}
    assert list(sent.values()) == requests * 3
    step = 3 if 14 in responses else 1
    assert list(sent) == [(next(iter(sent)) + step * i) % 2**24 for i in range(len(sent))]
    assert {int(row["infiniband.bth.opcode"])
            for row in rows if row["ip.src"] == "198.18.0.2"} == responses
    frames = [packet.original for packet in rdpcap(str(path))]
    assert [scapy_icrc(frame) == frame[-4:] for frame in frames] == [True] * len(rows)
