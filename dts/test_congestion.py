# SPDX-License-Identifier: BSD-3-Clause
"""'uroce sim', whose time is virtual and so the same on every run, and 'uroce switch'."""

import contextlib
import csv
import json
import re
import sys
from xml.etree import ElementTree

import pytest

from support import ROOT, UROCE, output, run, tshark, with_bug

pytestmark = pytest.mark.slow

sys.path.append(str(ROOT / "devtools"))


def sim(arguments, *more):
    result = json.loads(output(UROCE, "sim", *arguments.split(), *more, "--json"))
    assert result["verified"] and result.get("failed_qps", 0) == 0
    return result


@pytest.mark.parametrize("mtu", [1024, 4096])
@pytest.mark.parametrize("senders", [2, 8, 19])
def test_incast_with_the_papers_settings(senders, mtu):
    result = sim(f"incast --senders {senders} --mtu {mtu}")
    assert result["gbps"] >= 38.5 and result["queue_p95_kb"] <= 230
    assert result["drops"] == 0 and result["fairness"] >= 0.98


def test_steeper_marking_reaches_the_papers_queue_and_none_fills_the_buffer():
    result = sim("incast --senders 19 --pmax 10%")
    assert result["gbps"] >= 39 and result["queue_p95_kb"] <= 100
    result = sim("incast --senders 19 --cc none --ms 20")
    assert result["queue_p95_kb"] > 1000 and result["pauses"] > 100 and result["drops"] == 0


@pytest.mark.parametrize("options", ["--cc connectx", "--read"])
def test_the_other_profile_and_reads(options):
    result = sim(f"incast --ms 200 {options}")
    assert result["gbps"] >= 38.5 and result["queue_p95_kb"] <= 230 and result["fairness"] >= 0.98


def test_64_senders_without_pfc():
    result = sim("incast --senders 64 --pfc off")
    assert result["goodput_gbps"] >= 36 and result["min_flow_gbps"] >= 0.8 * 40 / 64
    # In a quarter of the time.
    assert result["drops"] < sim("incast --senders 64 --pfc off --cc none --ms 100")["drops"] / 10


def test_a_thousand_senders_all_get_through():
    assert sim("incast --senders 1000 --gbps 100 --pfc off --ms 100")["min_flow_gbps"] > 0.02


@pytest.mark.parametrize("senders", [2, 3, 8, 19])
def test_swift_keeps_the_link_full_and_the_queue_short_with_no_marks(senders):
    result = sim(f"incast --cc swift --senders {senders} --ms 40")
    assert result["gbps"] >= 39.5 and result["queue_p95_kb"] < 100 and result["fairness"] >= 0.98
    assert result["cnps"] == 0


def test_swift_carries_a_thousand_senders_without_pfc():
    result = sim("incast --cc swift --senders 1000 --gbps 100 --pfc off --ms 200")
    assert result["goodput_gbps"] >= 85 and result["min_flow_gbps"] >= result["goodput_gbps"] / 2000


@pytest.mark.parametrize("options", ["--cc swift", "--cc timely", "--cc none --read_window 1"])
def test_reads_are_held_back_by_their_requester(options):
    common = "incast --read --pfc off --buffer 2m --ms 30"
    result = sim(f"{common} {options}")
    assert result["drops"] == 0 < sim(f"{common} --cc none")["drops"]
    assert result["goodput_gbps"] > 25


def by_algorithm(arguments, key):
    return {row["cc"]: row[key] for row in sim(f"compare {arguments}")["rows"]}


@pytest.mark.parametrize("trip_us", [50, 200, 600])
def test_each_algorithm_fills_a_long_idle_path(trip_us):
    rates = by_algorithm(f"incast --senders 1 --gbps 10 --ms 50 --trip-us {trip_us}", "gbps")
    assert len(rates) == 5 and min(rates.values()) > 9


def test_a_choice_for_the_class_does_not_replace_the_algorithms_compared():
    assert (by_algorithm("incast --ms 2 --cc_class3 swift", "queue_p95_kb") ==
            by_algorithm("incast --ms 2", "queue_p95_kb"))


def test_pfc_alone_hurts_a_victim_and_each_algorithm_relieves_it():
    rates = by_algorithm("victim --ms 30", "victim_gbps")
    assert rates.pop("none") < 5 and len(rates) == 4 and min(rates.values()) > 15


def test_swift_halves_the_tail_of_small_flows():
    assert sim("mix --cc swift")["small_p99_us"] <= sim("mix")["small_p99_us"] / 2


def test_an_allreduce_takes_its_bytes_time_and_longer_if_flows_share_a_spine():
    ideal_ms = 2 * 7 * 2**20 * 8 / 37e6
    alone, shared = [sim(f"allreduce --hosts 8 --size 8m --cc none --spines 1 --leaves {leaves}")
                     ["allreduce_ms"] for leaves in (8, 2)]
    assert 1 < alone / ideal_ms < 1.1 and 3.8 < shared / ideal_ms < 4.4
    # With more spines, ECMP parts some of those flows.
    assert sim("allreduce --hosts 8 --size 8m --cc none --leaves 2 --spines 16")[
        "allreduce_ms"] < shared * 0.8


def test_the_manuals_algorithm_compiles_and_is_compared(tmp_path):
    example = re.search(r"```c\n(.*?)```", (ROOT / "doc/congestion.md").read_text(), re.S)[1]
    # It takes timely's place, which spares a whole build.
    program = with_bug("uroce", "lib/cc/timely.c", (ROOT / "lib/cc/timely.c").read_text(),
                       example.replace("uroce_cc_halve", "uroce_cc_timely"), tmp_path)
    text = output(program, "sim", "compare", "incast", "--ms", "10", "--halve_us", "60",
                  "--plot", tmp_path / "a.svg", "--json")
    queues = {row["cc"]: row["queue_p95_kb"] for row in json.loads(text)["rows"]}
    assert queues["halve"] < queues["none"] / 2
    assert "halve" in "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


def test_a_sender_that_outruns_us_is_slowed_by_our_own_cnps():
    result = sim("outrun")
    assert result["goodput_gbps"] >= 8 > sim("outrun --cc none")["goodput_gbps"]
    assert result["marks"] == 0 and result["cnps"] > 0


def test_pfc_on_another_priority_drops():
    wrong, right = sim("misplaced --ms 10"), sim("misplaced --ms 10 --dscp 26")
    assert wrong["drops"] > 0 == wrong["pauses"] and right["pauses"] > 0 == right["drops"]


@pytest.mark.parametrize("mtu, least", [(1024, 0.8), (4096, 0.9)])
def test_goodput_under_loss(mtu, least):
    rows = {row["loss"]: row for row in sim(f"loss --mtu {mtu}")["rows"]}
    assert rows[0.001]["selective"] >= 0.98
    assert rows[0.01]["selective"] >= least > rows[0.01]["go_back_n"]


def test_flows_that_join_and_leave_as_csv_and_svg_and_the_same_each_time(tmp_path):
    for name in "a", "b":
        sim("join --ms 70", "--csv", tmp_path / f"{name}.csv", "--plot", tmp_path / "plot.svg")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    sending = [[float(rows[at][f"flow{n}_gbps"]) > 0 for n in range(1, 5)] for at in (20, 100, 199)]
    assert sending == [[True, False, False, False], [True] * 4, [False, False, False, True]]
    assert len(ElementTree.parse(tmp_path / "plot.svg").findall("{*}polyline")) == 4 + 2


@pytest.mark.parametrize("arguments, status, words", [
    ("sim incast --rpg_threshold 32", 2, "rpg_threshold is a whole number from 1 to 31"),
    ("sim incast --senders 0", 2, "from 1 to 4096"),
    ("sim incast --kmin 1m", 2, "must be below --kmax"),
    ("sim incast --ms 1 --plot /nowhere/a.svg", 1, "cannot write /nowhere/a.svg"),
    ("sim", 2, "incast"),
    ("serve --cc cubic", 2, "dcqcn, connectx, timely, swift, or none"),
    ("serve --cc_class2 cubic", 2, "cc_class2 is dcqcn"),
    ("sim compare --cc swift", 2, "not for compare"), ("sim compare loss", 2, "allreduce"),
    ("sim mix --senders 3", 2, "not for mix"), ("sim incast --load 9%", 2, "not for incast"),
    ("sim victim --leaves 1", 2, "at least 2"), ("sim mix --load 0", 2, "above 0"),
    ("sim incast --spines 3", 2, "at least 2"),
    ("sim allreduce --size 64k --loss 100%", 1, "QPs failed"),
    ("sim mix --ms 1 --hosts 4 --loss 100%", 1, "QPs failed"),
    ("switch --port memif:a", 2, "at least two"),
    ("switch --port memif:a --port local", 2, "memif:NAME or af_packet:INTERFACE"),
])
def test_bad_input(arguments, status, words):
    done = run(UROCE, *arguments.split())
    assert done.returncode == status and words in done.stderr


def test_the_live_switch_marks_and_each_sender_heeds_real_cnps():
    from bench_switch import SCALED, share
    # A link that any machine can fill. How evenly it is shared is for './dev bench switch'.
    senders, counters = share(SCALED, 5, "--gbps=0.02", "--kmin=1", "--kmax=2")
    assert counters["marks"] > 0 and all(cnps > 0 for _, cnps, _ in senders)


@pytest.mark.parametrize("name", ["timely", "swift"])
def test_senders_that_go_by_the_delay_get_through_a_full_live_switch_unmarked(name):
    from bench_switch import share
    # The program itself checks the bytes, and that no QP fails.
    senders, counters = share(f"cc={name}", 3, "--gbps=0.05", "--kmin=1", "--kmax=2")
    assert counters["marks"] == 0 < counters["drops"] and all(cnps == 0 for _, cnps, _ in senders)
    assert sum(sender[0] for sender in senders) > 0


@pytest.mark.programs
def test_real_programs_through_the_switch_between_kernel_interfaces(operator_host):
    with contextlib.ExitStack() as stack:
        middle, *ends = [operator_host(stack) for _ in range(3)]
        for number, end in enumerate(ends, 1):
            middle.sh(f"ip link add p{number} up type veth peer wire netns {end.pid}")
            end.sh(f"ip address add 10.0.0.{number}/24 dev wire; ip link set wire up;"
                   "ethtool -K wire tx off")
            end.serve("--port af_packet:wire")
        switch = middle.start("uroce switch --port af_packet:p1 --port af_packet:p2 --gbps 0.05"
                              " --delay-us 2000 --loss 0.5% --kmin 1 --kmax 2 --json")
        switch.stderr.readline()
        command = "ib_write_bw -F -x 0 -n 30"
        server = ends[1].start(f"uroce run -- {command}")
        ends[1].wait_for_listener(server)
        ends[0].run(f"uroce run --pcap out.pcap -- {command} 10.0.0.2")
        ends[1].finish(server)
        assert ends[0].counters()["rp_cnp_handled"] > 0 and ends[1].counters()["held_packets"] > 0
        switch.terminate()
        counters = json.loads(middle.finish(switch))
        assert counters["marks"] > 0 and counters["lost"] > 0
        rows = tshark(ends[0].home / "out.pcap", ["infiniband.bth.opcode", "ip.dsfield"])
        assert {"infiniband.bth.opcode": "129", "ip.dsfield": "0xc2"} in rows
