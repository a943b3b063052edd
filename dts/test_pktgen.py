# SPDX-License-Identifier: BSD-3-Clause
"""Floods from three generators. Each packet is delivered, or dropped for a counted reason."""

import contextlib
import json
import shlex

import pytest
from scapy.contrib.roce import BTH
from scapy.utils import rdpcap

import guest
from support import UROCE, output, run, tshark, wait_until


ENDS = "--ip 192.0.2.2 --to 192.0.2.1".split()
MEMIF = "--port memif:flood --ip 198.51.100.{}/24"


class Target:
    """A daemon with a sink on it."""

    def __init__(self, host, port, source, options=""):
        self.host, self.daemon = host, host.serve(port)
        self.sink = host.start(f"uroce pktgen sink --from {source} {options} --json")
        line = self.sink.stderr.readline().decode()
        self.aim = line.partition("ready for: ")[2].strip()
        assert self.aim, line

    def counters(self):
        return self.host.stat(f"--pid {self.daemon.pid}")["port"]["counters"]

    def wait_for_frames(self, frames, before=None):
        """Waits until that many RoCE frames are counted. Returns each counter's increase."""
        def moved():
            return {name: value - (before or {}).get(name, 0)
                    for name, value in self.counters().items()}
        wait_until(lambda: frames_counted(moved()) >= frames)
        counters = moved()
        assert frames_counted(counters) == frames
        return counters

    def check(self):
        self.sink.terminate()
        verdict = json.loads(self.host.finish(self.sink))
        assert verdict["verified"] and verdict["guard_untouched"]
        return verdict


def frames_counted(counters):
    return counters["rx_packets"] + counters["rx_out_of_buffer"]


def drops(counters):
    return {name: value for name, value in counters.items()
            if value and name.startswith(("drop_", "rx_icrc", "refused", "out_of", "duplicate"))}


def expected_drops(sent):
    totals = {}
    for defect in sent["defects"].values():
        assert defect["frames"] > 0
        totals[defect["counter"]] = totals.get(defect["counter"], 0) + defect["frames"]
    return totals


@pytest.mark.parametrize("transport, stream", [
    ("uc", "--size 64:7,576:4,9000:1"), ("rc", "--size 0,1,4096,4097"),
    ("uc", "--op send --size 64,5000"), ("ud", "--size 1,64,4096")])
def test_every_packet_is_accounted_for(host, transport, stream):
    size = stream.partition("--size")[2]
    target = Target(host, MEMIF.format(1), "198.51.100.2",
                    f"--transport {transport} --qps 5 --size {size}")
    # A sink has 8192 receives, so these few find one however slowly it runs.
    count = 100000 if "send" not in stream and transport != "ud" else 8000
    sent = json.loads(host.run(f"uroce pktgen {MEMIF.format(2)} {target.aim} {stream} --json"
                               f" --defect all --defect-rate 30% --count {count}"))
    counters = target.wait_for_frames(count)
    assert (sent["frames"], sent["unsent"]) == (count, 0)
    found, expected = drops(counters), expected_drops(sent)
    assert found == expected
    verdict = target.check()
    assert counters["rx_write_requests"] + verdict["messages_received"] == sent["messages"]


def test_the_sink_notices_a_write_to_its_guard(host):
    target = Target(host, MEMIF.format(1), "198.51.100.2")
    words = target.aim.split()
    askew = int(words[words.index("--va") + 1], 16) + (1 << 20)
    host.run(f"uroce pktgen {MEMIF.format(2)} {target.aim} --va {askew} --count 1")
    assert target.wait_for_frames(1)["rx_write_requests"] == 1
    target.sink.terminate()
    assert not json.loads(host.finish(target.sink, 1))["guard_untouched"]


def test_a_file_is_what_scapy_and_tshark_expect(tmp_path):
    path = tmp_path / "stream.pcap"
    sent = json.loads(output(UROCE, "pktgen", *ENDS, "--pcap", path, "--json", "--qps", "3",
                             "--size", "100:3,2500:1", "--pps", "1000", "--count", "400",
                             "--defect", "icrc", "--defect-rate", "10%"))
    packets = rdpcap(str(path))
    wrong = [packet for packet in packets
             if bytes(packet)[-4:] != packet[BTH].compute_icrc(bytes(packet[BTH].payload))]
    assert len(packets) == 400 and len(wrong) == sent["defects"]["icrc"]["frames"] > 10
    assert float(packets[-1].time) == pytest.approx(0.399)
    rows = tshark(path, ["infiniband.bth.destqp", "infiniband.reth.dmalen", "_ws.malformed"])
    assert {row["infiniband.bth.destqp"] for row in rows} == {"0x000100", "0x000101", "0x000102"}
    assert {"100", "2500"} <= {row.get("infiniband.reth.dmalen") for row in rows}
    assert not any("_ws.malformed" in row for row in rows)


@pytest.mark.parametrize("arguments, words", [
    ("--pcap x", "--to is missing"), ("--to 192.0.2.1", "give --pcap FILE, or a --port"),
    ("--to 192.0.2.1 --pcap x", "give --ip"), ("sink", "--from is missing"),
    ("--to 192.0.2.1 --defect rust", "icrc"), ("--to 192.0.2.1 --qpn 9-3", "rise"),
    ("--to 192.0.2.1 --transport ud --op write", "UD has no WRITE")])
def test_wrong_usage(arguments, words, tmp_path):
    done = run(UROCE, "pktgen", *arguments.split(), cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr and not list(tmp_path.iterdir())


def mac_of(host, interface):
    return json.loads(host.sh(f"ip -j link show {interface}"))[0]["address"]


@pytest.mark.programs
def test_testpmd_replays_a_file(hosts):
    near, far = hosts
    target = Target(far, "--port af_packet:wire", "10.0.0.1", "--qps 4")
    # Few enough for the daemon's ring, and no defect that the kernel would keep from it.
    sent = json.loads(near.run(
        f"uroce pktgen --ip 10.0.0.1 {target.aim} --to-mac {mac_of(far, 'wire')} --size 64,3000"
        " --defect icrc,length,version,opcode,pkey,qp,service,rkey,range --defect-rate 50%"
        " --count 400 --pcap replay.pcap --json"))
    testpmd = near.start(
        "dpdk-testpmd --no-huge -m 256 --no-pci --no-shconf --no-telemetry --lcores 0@0,1@0"
        " --vdev net_pcap0,rx_pcap=replay.pcap,tx_iface=wire"
        " -- --total-num-mbufs 4096 --no-flush-rx --stats-period 1 --port-topology loop")
    counters = target.wait_for_frames(400)
    testpmd.terminate()
    assert drops(counters) == expected_drops(sent)
    assert counters["rx_write_requests"] == sent["messages"] and target.check()["bytes_changed"]


@pytest.mark.programs
@pytest.mark.parametrize("kind", ["af_packet", "af_xdp"])
def test_an_honest_qp_moves_right_data_during_a_flood(hosts, kind):
    near, far = hosts
    near.sh("ip link add flood link wire up type macvlan")
    far.sh(f"ip neighbour add 10.0.0.3 lladdr {mac_of(near, 'flood')} dev wire")
    target = Target(far, f"--port {kind}:wire", "10.0.0.3", "--qps 16")
    near.serve("--port af_packet:wire")
    server = far.start("uroce run -- exchange 7000")
    far.wait_for_listener(server)
    flood = near.start(f"uroce pktgen --port af_packet:flood --ip 10.0.0.3/24 {target.aim} --json"
                       f" --to-mac {mac_of(far, 'wire')} --defect all --pps 50000 --seconds 100")
    wait_until(lambda: target.counters()["drop_no_qp"] > 100)
    assert "verified" in near.run("uroce run -- exchange 7000 10.0.0.2 lengths 4")
    assert flood.poll() is None and "verified" in far.finish(server)
    flood.terminate()
    assert json.loads(near.finish(flood))["messages"] == 0
    assert target.check()["bytes_changed"] == 0


KERNEL_PKTGEN = """set -e; cd /proc/net/pktgen
echo add_device eth1 > kpktgend_0
for setting in {}; do echo $setting > eth1; done
echo start > pgctrl; cat eth1"""


@pytest.mark.interop
@pytest.mark.smoke
def test_the_kernels_pktgen(operator_host):
    """It knows nothing of RoCE, so its own header lands where the BTH should be."""
    with contextlib.ExitStack() as stack:
        host = operator_host(stack)
        machine = guest.boot(stack, host, 0, "-device virtio-net-pci,netdev=wire,romfile=,addr=3")
        host.sh("ip address add 10.0.0.2/24 dev wire0")
        machine.run("ip address add 10.0.0.1/24 dev eth1; ip link set eth1 up")
        target = Target(host, "--port af_packet:wire0", "10.0.0.1")
        settings = ["count 20000", "min_pkt_size 60", "max_pkt_size 1500", "flag TXSIZE_RND",
                    "src_min 10.0.0.1", "dst 10.0.0.2", f"dst_mac {mac_of(host, 'wire0')}",
                    "udp_dst_min 4791", "udp_dst_max 4791", "udp_src_max 65535"]
        assert "pkts-sofar: 20000  errors: 0" in machine.run(
            KERNEL_PKTGEN.format(shlex.join(settings)))
        counters = target.wait_for_frames(20000)
        assert sum(drops(counters).values()) == counters["rx_packets"] > 0
        assert target.check()["bytes_changed"] == 0
