# SPDX-License-Identifier: BSD-3-Clause
"""Conversations built with scapy, and what 'uroce analyze' makes of them."""

import json
import struct

from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.packet import Raw

from support import UROCE, output

SEND_ONLY, WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY, READ = 4, 6, 7, 8, 10, 12
READ_FIRST, READ_MIDDLE, READ_LAST, ACK, UD_SEND_ONLY, CNP = 13, 14, 15, 17, 0x64, 0x81
CM_REQ, CM_REJ = 0x10, 0x12
ENDS = [("02:00:00:00:00:01", "192.0.2.1", 0x11), ("02:00:00:00:00:02", "192.0.2.2", 0x22)]


def packet(opcode, psn, body=b"", back=False, tos=0x6a, qp=0, dest_qpn=None):
    (source_mac, source, _), (dest_mac, dest, qpn) = ENDS[::-1] if back else ENDS
    return bytes(Ether(src=source_mac, dst=dest_mac) / IP(src=source, dst=dest, tos=tos, id=0)
                 / UDP(sport=50000 + qp + 100 * back, dport=4791, chksum=0)
                 / BTH(opcode=opcode, dqpn=dest_qpn or qpn + 256 * qp, psn=psn % 2**24,
                       ackreq=not back)
                 / Raw(body))


def send(psn, size=16, **options):
    return packet(SEND_ONLY, psn, bytes(size), **options)


def ack(psn, syndrome=0x1f, msn=0, **options):
    return packet(ACK, psn, bytes(AETH(syndrome=syndrome, msn=msn)), back=True, **options)


def reth(length, offset=0, rkey=7):
    return struct.pack(">QII", 0x1000 + offset, rkey, length)


def read_response(psn, packets, mtu=256):
    aeth = bytes(AETH(syndrome=0x1f))
    return [packet(READ_FIRST, psn, aeth + bytes(mtu), back=True),
            *[packet(READ_MIDDLE, psn + i, bytes(mtu), back=True) for i in range(1, packets - 1)],
            packet(READ_LAST, psn + packets - 1, aeth + bytes(mtu), back=True)]


def cm(attribute, local_id, remote_id, rest=b"", back=False):
    """A message of the connection manager: a DETH and a MAD, sent to QP 1."""
    mad = struct.pack(">4B4xQH6xII", 1, 7, 2, 3, 1, attribute, local_id, remote_id) + rest
    return packet(UD_SEND_ONLY, 0, struct.pack(">II", 0x80010000, 1) + mad.ljust(256, b"\0"), back,
                  dest_qpn=1)


def pause(priority):
    times = [0xffff if number == priority else 0 for number in range(8)]
    return bytes.fromhex("0180c2000001" "020000000009" "8808" "0101") + struct.pack(
        ">9H26x", 1 << priority, *times)


def pcap(frames, link=1, order="<", nano=False, snap=65535):
    """Frames are 5 us apart. A number among them is a silence of that many microseconds."""
    parts = [struct.pack(f"{order}IHHiIII", 0xa1b23c4d if nano else 0xa1b2c3d4, 2, 4, 0, 0, snap,
                         link)]
    now = 0
    for frame in frames:
        now += frame if isinstance(frame, int) else 5
        if not isinstance(frame, int):
            parts += [struct.pack(f"{order}4I", now // 10**6, now % 10**6 * (1000 if nano else 1),
                                  min(len(frame), snap), len(frame)), frame[:snap]]
    return b"".join(parts)


def analyze(path, *options):
    return json.loads(output(UROCE, "analyze", path, "--json", *options))


def problems(report):
    return {finding["kind"]: finding for finding in report["findings"] if finding["problem"]}
