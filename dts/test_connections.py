# SPDX-License-Identifier: BSD-3-Clause
"""librdmacm: resolving, backlogs, marks, READ depths, and a daemon that restarts."""

import signal

import pytest

from support import TIMEOUT, read_line, tshark, wait_until

pytestmark = pytest.mark.programs

REQ, REP, RTU, DREQ, DREP = 0x10, 0x13, 0x14, 0x15, 0x16
SEND_LAST, ACK, CNP = 2, 17, 0x81


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_ids_are_told_of_the_daemons_end_and_new_ones_work_after_a_restart(host, end):
    restarts = 2
    daemon = host.serve()
    program = host.start(f"uroce run -- restart outlives {restarts}")
    for _ in range(restarts):
        assert read_line(program) == "ready"
        daemon.send_signal(end)
        daemon.wait(TIMEOUT)
        assert read_line(program) == "removed"
        daemon = host.serve()
        program.send_signal(signal.SIGUSR1)
    host.finish(program)


def test_resolving_an_absent_host_returns_first_and_times_out_later(hosts):
    near, _ = hosts
    near.serve("--port af_packet:wire")
    near.job("connections absent_host")


def test_a_neighbour_that_appears_meanwhile_is_resolved(hosts):
    near, far = hosts
    near.serve("--port af_packet:wire")
    program = near.start("uroce run -- connections late_host 10.0.0.77")
    assert read_line(program) == "resolving"
    wait_until(lambda: near.sh("ip neighbour show 10.0.0.77"))
    far.sh("ip address add 10.0.0.77/24 dev wire")
    near.finish(program)


def test_a_full_backlog_delays_a_connection_and_does_not_fail_it(served):
    served.job("connections full_backlog")


@pytest.mark.parametrize("options, askers, dscp, priority", [
    ("", "both", 26, 0), ("", "client", 26, 0), ("--dscp 10 --priority 3", "neither", 10, 3),
    ("--dscp 10 --priority 3", "both", 26, 3)])
def test_every_packet_of_a_connection_is_marked(host, options, askers, dscp, priority):
    daemon = host.serve(f"--ip 10.7.0.1/24,vlan=7 {options}")
    host.run(f"uroce run --pcap out.pcap -- connections marked {askers}")
    host.stop(daemon)
    fields = {"dscp": "ip.dsfield.dscp", "priority": "vlan.priority",
              "opcode": "infiniband.bth.opcode", "message": "infiniband.mad.attributeid",
              "class": "infiniband.cm.req.prim_tfcclass", "sl": "infiniband.cm.req.prim_sl"}
    rows = [{name: int(row[field], 0) for name, field in fields.items() if field in row}
            for row in tshark(host.home / "out.pcap", list(fields.values()))]
    assert {row.get("message") for row in rows} >= {REQ, REP, RTU, DREQ, DREP}
    assert {row["opcode"] for row in rows} >= {SEND_LAST, ACK}
    # CNPs have a class of their own.
    assert [row for row in rows if row["opcode"] != CNP
            and (row["dscp"], row["priority"]) != (dscp, priority)] == []
    assert {(row["class"], row["sl"]) for row in rows if row.get("message") == REQ} == {
        (dscp << 2, priority)}


def test_a_real_port_reports_the_read_depth_of_an_rnic_and_accepts_more(hosts):
    near, _ = hosts
    near.serve("--port af_packet:wire")
    assert near.job("connections device_depth 10.0.0.1") == "16 16\n"


def test_a_local_port_reports_its_whole_read_depth(served):
    assert served.job("connections device_depth 127.0.0.1") == "128 128\n"


def test_accepting_cuts_responder_resources_to_the_requests_initiator_depth(served):
    served.job("connections accepted_depth")
