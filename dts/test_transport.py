# SPDX-License-Identifier: BSD-3-Clause
"""What programs count on in the transport, seen through daemons."""

import json
import signal
import struct
import sys
import time

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.packet import Raw

from roce import READ, WRITE_ONLY
from support import IS_ROOT, Load, read_line, output, wait_until

pytestmark = pytest.mark.programs

SEND_FRAMES = """
import socket, sys
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
wire.bind(("wire", 0))
for frame in sys.argv[1:]:
    wire.send(bytes.fromhex(frame))
"""


def on_links(*kinds):
    return pytest.mark.parametrize("link", kinds, indirect=True)


class Requester:
    """The far end of the wire, played with scapy, for 'placement responder'."""

    MTU = 256

    def __init__(self, near, far, responder):
        self.far = far
        self.qpn, self.address, self.rkey = map(int, read_line(responder).split())
        near_mac, far_mac = (json.loads(host.sh("ip -j link show wire"))[0]["address"]
                             for host in (near, far))
        self.headers = (Ether(src=far_mac, dst=near_mac) / IP(src="10.0.0.2", dst="10.0.0.1")
                        / UDP(sport=50000, dport=4791, chksum=0))

    def frame(self, opcode, psn, offset, length, payload=b""):
        reth = struct.pack(">QII", self.address + offset, self.rkey, length)
        return bytes(self.headers / BTH(opcode=opcode, dqpn=self.qpn, psn=psn, ackreq=1)
                     / Raw(reth + payload))

    def write(self, psn, word):
        return self.frame(WRITE_ONLY, psn, 8 * word, 8, struct.pack("Q", 1))

    def read(self, psn, packets):
        return self.frame(READ, psn, 0, packets * self.MTU)

    def send(self, *frames):
        output(*self.far.enter, sys.executable, "-c", SEND_FRAMES, *map(bytes.hex, frames))


@pytest.mark.parametrize("distance, pause", [(30000, 0), (300, 0.5), (2, 0.5)])
def test_a_stray_early_write_is_not_executed_in_place_of_the_real_one(hosts, distance, pause):
    near, far = hosts
    near.serve("--port af_packet:wire")
    responder = near.start("uroce run -- placement responder 10.0.0.2")
    peer = Requester(near, far, responder)
    stray = peer.write(distance, word=0)
    # One READ uses up the PSNs before the stray's.
    real = [peer.read(0, distance), peer.write(distance, word=1), peer.write(distance + 1, word=2)]
    if pause:
        peer.send(stray)
        wait_until(lambda: near.packets() > 0)
        time.sleep(pause)
        peer.send(*real)
    else:
        peer.send(stray, *real)
    assert read_line(responder) == "0 1"


def test_a_word_is_never_torn_wherever_its_frame_lies(served):
    served.job("placement streamed_word")


@pytest.mark.parametrize("memory", ["ordinary", "uroce_alloc"])
def test_a_polled_last_word_is_never_torn(served, memory):
    served.job(f"placement last_word {memory}")


@pytest.mark.skipif(not IS_ROOT, reason="only root can be two users")
def test_a_polled_last_word_is_never_torn_by_another_users_daemon(host):
    host.serve("--group nogroup", user=[])
    host.job("placement last_word ordinary")


@on_links("local", "memif")
@pytest.mark.parametrize("way", ["polling", "events"])
def test_a_send_completes_before_the_receive_of_its_reply(link, way):
    link.near.job(f"completions send_before_reply {way}", PEER_SOCKET=str(link.far.socket))


@pytest.mark.parametrize("call", ["ibv_post_send", "ibv_wr"])
@pytest.mark.parametrize("job", ["fills_one_queue", "fills_queues_on_one_cq"])
def test_posting_ends_in_enomem_before_a_cq_as_deep_as_its_queues_overruns(served, job, call):
    served.job(f"completions {job} {call}")


@pytest.mark.parametrize("call", ["ibv_post_send", "ibv_wr"])
@pytest.mark.parametrize("job", ["never_signals", "polls_late"])
def test_posting_goes_on_without_polling_while_the_cq_has_room(served, job, call):
    served.job(f"completions {job} {call}")


@on_links("memif", "af_packet")
@pytest.mark.parametrize("mix", ["read", "read,write,send"])
def test_ten_thousand_busy_qps_all_survive(link, mix):
    load = Load(link.near, link.far,
                f"--qps 10000 --size 65536 --timeout 14 --mix {mix} --rounds 2")
    assert load.finish() == 2


@pytest.mark.parametrize("link, paused", [
    ("local", [0]), ("memif", [0]), ("memif", [1]), ("memif", [0, 1]),
], indirect=["link"], ids=["local", "requester", "responder", "both"])
def test_a_daemons_pause_is_no_timeout(link, paused):
    # The timeout is 67 ms.
    load = Load(link.near, link.far, "--qps 16 --size 300000 --mix read,write,send,atomic"
                                     " --timeout 14 --retry-cnt 0")
    daemons = [link.daemons[index] for index in paused]
    for seconds in 0.3, 0.3, 0.3, 1:
        load.advance(2)
        for daemon in daemons:
            daemon.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        for daemon in daemons:
            daemon.send_signal(signal.SIGCONT)
        daemons.reverse()
    load.advance(2)
    load.stop()


@on_links("local", "memif")
def test_a_qp_whose_peer_is_gone_still_runs_out_of_retries(link):
    def lose_peer(retry_cnt):
        link.near.job(f"completions peer_is_gone {retry_cnt}", PEER_SOCKET=str(link.far.socket))

    lose_peer(0)
    # Responses from that host to other QPs must not delay its timeout.
    load = Load(link.near, link.far)
    lose_peer(0)
    lose_peer(2)
    load.advance()
    load.stop()
