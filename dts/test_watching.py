# SPDX-License-Identifier: BSD-3-Clause
"""'uroce stat', 'uroce capture', DPDK's telemetry and the log, on a running daemon."""

import json
import re
import socket

import pytest

from roce import analyze
from support import tshark, wait_until
from test_pktgen import MEMIF, Target


@pytest.fixture
def target(host):
    return Target(host, MEMIF.format(1), "198.51.100.2", "--transport rc --qps 2 --psn 70")


def send(target, count, options=""):
    before = target.counters()
    target.host.run(f"uroce pktgen {MEMIF.format(2)} {target.aim} --count {count} {options}")
    return target.wait_for_frames(count, before)


def test_each_qp_has_its_own_state_and_counters(host, target):
    send(target, 101)
    report = host.stat()
    assert [(qp["type"], qp["state"], qp["dest"], qp["pid"], qp["expected_psn"],
             qp["counters"]["rx_write_requests"]) for qp in report["qps"]] == [
        ("RC", "RTS", "198.51.100.2", target.sink.pid, 70 + count, count) for count in (51, 50)]
    assert report["lcores"][0]["counters"]["rx_packets"] == 101
    assert report["pid"] == target.daemon.pid
    qpn = report["qps"][1]["qpn"]
    assert [qp["qpn"] for qp in host.stat(f"--qp {qpn}")["qps"]] == [qpn]
    table = host.run("uroce stat")
    assert re.search(r"rx_write_requests +101", table) and f"{qpn:#08x}" in table
    assert len(host.run("uroce stat --json --count 3 --interval 0.01").splitlines()) == 3
    assert "no QP" in host.run("uroce stat --qp 5", status=1)


def test_prometheus_text_says_what_json_does(host, target):
    send(target, 10)
    samples = {}
    for line in host.run("uroce stat --prometheus").splitlines():
        if not re.fullmatch(r"# (HELP \w+ .+|TYPE \w+ (counter|gauge))", line):
            name, value = re.fullmatch(r'(\w+(?:\{(?:\w+="(?:[^"\\]|\\.)*",?)*\})?) (\S+)',
                                       line).groups()
            assert name not in samples
            samples[name] = float(value)
    assert sorted(value for name, value in samples.items()
                  if "rx_write_requests" in name) == [5, 5, 10]


def test_telemetry_has_the_same_counters(host, tmp_path):
    daemon = host.serve(MEMIF.format(1), RUNTIME_DIRECTORY=str(host.home))
    host.run(f"uroce pktgen {MEMIF.format(2)} --to 198.51.100.1 --count 7")
    wait_until(lambda: host.stat()["port"]["counters"]["drop_no_qp"] == 7)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as telemetry:
        telemetry.connect(str(host.home / "dpdk/uroce/dpdk_telemetry.v2"))
        assert json.loads(telemetry.recv(65536))["pid"] == daemon.pid

        def ask(command):
            telemetry.send(command.encode())
            return json.loads(telemetry.recv(65536))[command.partition(",")[0]]

        assert host.stat()["port"]["counters"].items() <= ask("/uroce/port").items()
        assert ask("/uroce/lcore,0,0")["drop_no_qp"] == 7 and ask("/uroce/qps") == []
        assert ask("/uroce/qp,0,5") is ask("/uroce/port,x") is ask("/uroce/lcore,0,9") is None
        host.start("uroce pktgen sink --from 198.51.100.2").stderr.readline()
        qpn, = ask("/uroce/qps")
        assert ask(f"/uroce/qp,0,{qpn}")["state"] == "RTS"


def test_a_qp_that_fails_says_why_once(host, target):
    send(target, 6, "--rkey 1")
    errors = {qp["qpn"]: qp["error"] for qp in host.stat()["qps"]}
    host.stop(target.daemon)
    lines = [line for line in target.daemon.stderr.read().decode().splitlines() if "QP" in line]
    assert len(lines) == len(errors) == 2
    for line, (qpn, error) in zip(lines, errors.items()):
        assert f"{qpn:x}" in line and error in line and "key" in error


def test_a_log_that_has_lost_its_reader_ends_no_program(host):
    sink = host.start(f"uroce pktgen sink {MEMIF.format(1)} --from 198.51.100.2 --transport rc")
    aim = sink.stderr.readline().decode().partition("ready for:")[2]
    sink.stderr.close()
    host.run(f"uroce pktgen {MEMIF.format(2)} {aim} --defect rkey --count 1")
    wait_until(lambda: host.stat(f"--pid {sink.pid}")["port"]["counters"]["lost_log_lines"])
    host.stop(sink)


def capture(host, options):
    process = host.start(f"uroce capture {options}")
    assert b"recording" in process.stderr.readline()
    return process


def test_a_capture_has_both_directions_and_filters_by_qp(host, target):
    qpn = host.stat()["qps"][0]["qpn"]
    whole = capture(host, "whole.pcapng")
    send(target, 40, "--size 300")
    whole.terminate()
    assert "and 0 left out" in host.finish(whole)
    assert (host.home / "whole.pcapng").stat().st_mode & 0o777 == 0o600
    rows = tshark(host.home / "whole.pcapng", ["frame.packet_flags_direction"])
    directions = [int(row["frame.packet_flags_direction"], 0) for row in rows]
    assert (directions.count(1), directions.count(2)) == (40, target.counters()["tx_packets"])
    assert analyze(host.home / "whole.pcapng")["bad_icrc"] == 0

    piped = capture(host, f"--qp {qpn} --snap 128 -")
    send(target, 40, "--size 300 --psn 90")
    host.stop(target.daemon)
    (host.home / "piped.pcapng").write_bytes(piped.communicate()[0])
    data, acks = analyze(host.home / "piped.pcapng")["flows"]
    assert (data["dest_qpn"], data["packets"], data["bytes"]) == (qpn, 20, 6000) and acks["packets"]


def test_a_reader_that_stalls_holds_nothing_up(host, target):
    stalled = capture(host, "-")
    assert send(target, 50000, "--size 4096")["rx_write_requests"] == 50000
    stalled.terminate()
    wait_until(lambda: host.start("uroce capture --seconds 0.01 /dev/null").wait() == 0)
    data, errors = stalled.communicate()
    (host.home / "holed.pcapng").write_bytes(data)
    written, missed = map(int, re.search(rb"(\d+) frames written, and (\d+)", errors).groups())
    assert written + missed == 50000 + target.counters()["tx_packets"] and missed > 0
    assert f"left out {missed} frames" in analyze(host.home / "holed.pcapng")["warnings"][0]


def test_only_the_engines_user_sees_packets_and_the_qps_of_others(operator_host, host):
    guest, host.user = host.user, []
    pid = Target(host, MEMIF.format(1) + " --group nogroup", "198.51.100.2").daemon.pid
    assert len(host.stat()["qps"]) == 1
    host.user = guest
    assert host.stat()["qps"] == []
    assert "root" in host.run(f"uroce stat --pid {pid}", status=1)
    assert "root" in host.run("uroce capture x", status=1) and not (host.home / "x").exists()


def test_a_file_that_cannot_be_written_is_refused_with_the_cause(host, target):
    assert "No such file" in host.run("uroce capture nowhere/a.pcapng", status=1)


def test_with_no_engine_or_several_it_says_what_to_do(host):
    assert "uroce serve" in host.run("uroce stat", status=1)
    daemons = [host.serve(UROCE_SOCKET=str(host.home / name)) for name in "ab"]
    text = host.run(f"env -u UROCE_SOCKET XDG_RUNTIME_DIR={host.home} uroce stat", status=1)
    assert "--pid" in text and all(str(daemon.pid) in text for daemon in daemons)
