# SPDX-License-Identifier: BSD-3-Clause
"""An iWARP peer that shares no code with uroce, and sends whatever a test tells it to."""

import socket
import struct
import sys

from support import TIMEOUT, output

REQUEST, REPLY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
MARKERS, CRC, REJECT, ENHANCED = 0x80, 0x40, 0x20, 0x10
WRITE, READ_REQUEST, READ_RESPONSE, SEND, SEND_INV, TERMINATE, ATOMIC = 0, 1, 2, 3, 4, 7, 10


def crc32c(data):
    crc = 0xffffffff
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82f63b78 if crc & 1 else 0)
    return struct.pack("<I", crc ^ 0xffffffff)


def fpdu(segment):
    framed = struct.pack(">H", len(segment)) + segment + bytes(-(len(segment) + 2) % 4)
    return framed + crc32c(framed)


def tagged(opcode, stag, offset, data=b"", ddp=0xc1, rdmap=0x40):
    return fpdu(struct.pack(">BBIQ", ddp, rdmap | opcode, stag, offset) + data)


def untagged(opcode, queue, msn, data=b"", offset=0, stag=0, ddp=0x41):
    return fpdu(struct.pack(">BBIIII", ddp, 0x40 | opcode, stag, queue, msn, offset) + data)


def read_request(msn, stag, offset, size):
    return untagged(READ_REQUEST, 1, msn, struct.pack(">IQIIQ", 7, 0, size, stag, offset))


def setup(key, flags=CRC, revision=1, data=b""):
    return key + struct.pack(">BBH", flags, revision, len(data)) + data


def sockets_in(host, count=1):
    """TCP sockets of the host's network namespace."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        output(*host.enter, sys.executable, "-c", f"""import socket
made = [socket.socket() for _ in range({count})]
socket.send_fds(socket.socket(fileno={theirs.fileno()}), [b'.'], [s.fileno() for s in made])""",
               pass_fds=[theirs.fileno()])
        made = [socket.socket(fileno=fd) for fd in socket.recv_fds(ours, 1, count)[1]]
    for each in made:
        host.stack.enter_context(each).settimeout(TIMEOUT)
    return made


class Peer:
    def __init__(self, connection):
        self.socket, self.send = connection, connection.sendall

    def read(self, count):
        data = b""
        while len(data) < count and (more := self.socket.recv(count - len(data))):
            data += more
        assert len(data) == count
        return data

    def read_setup(self, key):
        """Returns the flags, the revision and the private data."""
        found, flags, revision, length = struct.unpack(">16sBBH", self.read(20))
        assert found == key
        return flags, revision, self.read(length)

    def read_segment(self):
        head = self.read(2)
        length, = struct.unpack(">H", head)
        rest = self.read(length + -(length + 2) % 4)
        assert self.read(4) == crc32c(head + rest)
        return rest[:length]

    def read_message(self):
        """Skips empty WRITEs, which an initiator repeats until it hears from us."""
        while len(segment := self.read_segment()) == 14 and segment[1] & 15 == WRITE:
            pass
        return segment

    def read_terminate(self):
        """Returns its layer, type and code as one number, and what it quotes."""
        segment = self.read_message()
        assert segment[:18] == struct.pack(">BBIIII", 0x41, 0x40 | TERMINATE, 0, 2, 1, 0)
        assert self.socket.recv(1) == b""
        return int.from_bytes(segment[18:20], "big"), segment[22:]
