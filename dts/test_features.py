# SPDX-License-Identifier: BSD-3-Clause
"""The verbs that fewer programs use, and rsockets. The programs make their own checks."""

import re
from pathlib import Path

import pytest

from support import read_line, tshark


@pytest.mark.parametrize("command", [
    "features domains", "features on-demand implicit", "features on-demand reserved",
    "features device-memory", "features moderation", "features flush beyond",
    "features flush forbidden", "features ece", "xrc opened-twice",
    *[f"streams {job}" for job in ["both-ways", "nonblocking", "refused", "peer-killed",
                                   "peer-stopped", "listener-shut-down", "mapped"]]])
def test_a_job(served, command):
    served.job(command)
    assert served.packets() > 0


def test_a_stream_is_not_cut_into_ever_smaller_messages(served):
    served.job("streams even-sends")
    assert 4000 <= served.packets() < 3 * 4000


def test_a_stream_survives_loss(served):
    served.run("uroce run --loss 2% -- streams both-ways")
    assert served.counters()["retransmits"] > 0


@pytest.mark.engine("daemon")
def test_an_xrc_qp_serves_two_processes_and_outlives_its_creator(served):
    served.job("xrc shared")
    assert served.packets() >= 41 * 9


@pytest.mark.engine("program")
def test_engines_in_two_programs_say_how_to_share_an_xrc_domain(served):
    assert "--engine daemon" in served.job("xrc refused")


def test_ece_is_where_linux_puts_it(served):
    served.run("uroce run --pcap ece.pcap -- features ece")
    rows = tshark(served.home / "ece.pcap", ["infiniband.mad.attributemodifier"])
    assert [int(*row.values(), 0) for row in rows][:2] == [0xa1b2c3d4, 0x80000001]


@pytest.mark.programs
def test_the_gids_follow_the_kernels_addresses(served):
    events = served.start("uroce run -- features gid-change")
    for verb, is_listed in ("add", True), ("del", False):
        assert read_line(events) == "waiting"
        served.sh(f"ip address {verb} 192.0.2.77/24 dev d0")
        while ("192.0.2.77" in served.job("ibv_devinfo -v")) != is_listed:
            assert read_line(events) == "waiting"


@pytest.mark.programs
@pytest.mark.parametrize("address", ["127.0.1.1", "127.255.3.4", "192.0.2.77"])
def test_any_address_of_the_host_is_reached(served, address):
    served.sh("ip address add 192.0.2.77/24 dev d0")
    assert served.pair("rping -s -V -C 5", f"rping -c -a {address} -V -C 5")[1] >= 30


@pytest.mark.programs
@pytest.mark.parametrize("program", ["rstream -T b", "rstream -T n", "rstream -T a", "riostream"])
def test_rdma_cores_stream_programs(served, program):
    command = f"{program} -T v -S 300001 -C 5 -I 2"
    # Only a server that blocks can be seen to be ready.
    text, packets = served.pair(re.sub(" -T [na]", "", command) + " -T b",
                                f"{command} -s 127.0.0.1")
    assert text.count("custom") == 2 and "fail" not in text and packets >= 20 * 74


@pytest.mark.programs
def test_librspreload_carries_a_tcp_programs_bytes(served):
    command = "rstream -T s -T b -T v -S 300001 -C 5 -I 2"
    text, packets = served.pair(
        command, f"{command} -s 127.0.0.1",
        LD_PRELOAD=str(next(Path("/usr/lib").glob("*/rsocket/librspreload.so.1"))))
    assert text.count("custom") == 2 and "fail" not in text and packets >= 20 * 74
