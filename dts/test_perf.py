# SPDX-License-Identifier: BSD-3-Clause
"""The command line, as a user runs it."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import BENCH, BUILD, ROOT, UROCE, output, perf, run, with_bug

OPERATIONS = ["send", "write", "read", "cas", "faa"]
FAULTS = "--loss 5% --reorder 0.05 --duplicate 5% --corrupt 5%"


@pytest.mark.parametrize("operation", OPERATIONS)
def test_bandwidth(operation):
    result = perf(operation, "--iters", 1001)
    assert result["verified"] is True and result["messages"] == 1001
    assert result["size"] == (8 if operation in ("cas", "faa") else 65536)
    assert result["gbps"] == pytest.approx(1001 * result["size"] * 8e-9 / result["seconds"], 1e-3)
    assert result["p50_us"] is None and result["p99_us"] is None


@pytest.mark.parametrize("operation", OPERATIONS)
def test_latency(operation):
    result = perf(operation, "--lat", "--iters", 1000, "--qps", 3)
    assert result["verified"] is True and result["messages"] == 1000
    assert 0 < result["p50_us"] <= result["p99_us"] and result["gbps"] is None


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("mode", ["--check-all", "--lat"])
def test_every_byte_survives_five_percent_of_each_fault(operation, mode):
    size = [] if operation in ("cas", "faa") else ["--size", 5001]
    result = perf(f"{operation} {mode} {FAULTS} --mtu 1024 --iters 500", *size)
    assert result["verified"] is True and result["messages"] == 500
    assert result["retransmits"] > 0 and result["faults"]["loss"] == 0.05


def test_the_receives_behind_a_gap_all_fit_in_the_cq():
    result = perf("send --size 64 --iters 20000 --loss 2% --reorder 2% --duplicate 2%")
    assert result["verified"] is True and result["messages"] == 20000


@pytest.mark.parametrize("arguments", [
    "write --size 0", "send --size 0", "read --size 0", "write --size 1", "send --size 7",
    "read --size 3", "write --size 3m --mtu 256", "write --lat --size 1", "send --lat --size 1m",
    "write --size 100 --qps 7 --chain 5 --check-all", "send --size 9 --qps 300 --idle-qps 50",
    "read --size 64 --chain 1024", "cas --qps 9 --chain 1",
])
def test_odd_shapes(arguments):
    iters = 20 if "m" in arguments.replace("--mtu", "") else 20011
    result = perf(arguments, "--iters", iters)
    assert result["verified"] is True and result["messages"] == iters


@pytest.mark.parametrize("arguments", [
    "send --transport uc", "write --transport uc", "send --transport ud",
    "send --transport ud --size 5 --qps 10", "write --transport uc --size 64 --chain 3"])
@pytest.mark.parametrize("faults", ["", "--loss 5% --corrupt 5% --reorder 5%"])
def test_unreliable_services_count_what_arrives(arguments, faults):
    result = perf(f"{arguments} {faults} --iters 1000 --check-all")
    assert result["verified"] is True and result["retransmits"] == 0
    assert 0 < result["messages"] <= (950 if faults else 1000)


@pytest.mark.parametrize("arguments", ["send --transport uc", "write --transport uc",
                                       "send --transport ud"])
def test_unreliable_latency(arguments):
    assert perf(arguments, "--lat", "--iters", 100)["verified"] is True


@pytest.mark.parametrize("text, size", [
    ("4k", 4096), ("4K", 4096), ("4KB", 4096), ("4kib", 4096), ("1MiB", 2**20), ("0.5k", 512),
    ("100B", 100), ("2 KiB", 2048)])
def test_sizes_as_people_write_them(text, size):
    assert perf("write --iters 1 --size", text)["size"] == size


@pytest.mark.parametrize("arguments, words", [
    ("", "Usage"), ("prf", "'prf' is not a command; perhaps perf\n"),
    ("pref", "perhaps perf\n"), ("version", "perhaps --version"), ("x" * 40, "not a command\n"),
    ("serve --lcores x", "such as 2,4-5"), ("serve --lcores 0@0,7777@(0,9999)", "names CPU 9999,"),
    ("serve --p 1", "perhaps --port or --priority or --pfc or --pipeline\n"),
    ("serve --rpg-ai-rate=1", "perhaps --rpg_ai_rate\n"),
    ("perf write --device mlx5_0", "ib_write_bw -d mlx5_0"), ("perf --listen", "needs a --port"),
    ("kv get a --connect localhost", "names are not looked up"),
    ("perf", "give send, write, read, cas or faa"),
    ("perf wirte", "not 'wirte'"), ("perf write read", "unexpected argument 'read'"),
    ("perf write --sise 1", "--sise is not an option"), ("perf write --size", "needs a value"),
    ("perf write -s 1", "-s is not an option"), ("perf write --lat=1", "takes no value"),
    ("perf write --size 3g", "at most 2 GiB"), ("perf write --size -1", "such as 64"),
    ("perf write --size 4q", "such as 64"), ("perf write --size 1.5", "whole number of bytes"),
    ("perf write --size nan", "such as 64"), ("perf write --mtu 1500", "256, 512"),
    ("perf write --loss 5", "0% to 100%"), ("perf write --loss x", "probability"),
    ("perf write --iters 0", "from 1 to"), ("perf write --qps 131073", "from 1 to 131072"),
    ("perf write --seconds 0", "above 0"), ("perf write --seconds 1 --iters 1", "not both"),
    ("perf faa --size 4", "8 bytes"), ("perf read --transport uc", "uc has no read"),
    ("perf write --transport ud", "ud has no write"), ("perf send --transport ib", "rc, uc or ud"),
    ("perf send --transport ud --size 8k", "at most the MTU"),
    ("perf write --lat --size 0", "last byte"), ("bench --only nothing", "no row"),
])
def test_wrong_usage_exits_2_and_says_what_is_wrong(arguments, words):
    done = run(UROCE, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


@pytest.mark.parametrize("arguments, words", [
    ("write --loss 100%", "retries ran out"),
    ("write --pcap /no/such/directory.pcap", "No such file or directory"),
    ("write --iters 9 --pcap /dev/full", "No space left"),
    ("write --size 2g --qps 100000", "use a smaller"),
])
def test_a_failure_exits_1_and_says_why(arguments, words):
    done = run(UROCE, "perf", *arguments.split())
    assert (done.returncode, done.stdout) == (1, "") and words in done.stderr


@pytest.mark.parametrize("command", ["perf", "demo", "bench", "kv"])
def test_help_has_an_example(command):
    assert f"Example:\n  uroce {command}" in output(UROCE, command, "--help")


def test_one_cpu_is_enough():
    only = {min(os.sched_getaffinity(0))}
    result = perf("send --lat --iters 100", preexec_fn=lambda: os.sched_setaffinity(0, only))
    assert result["verified"]


def test_the_demo_needs_no_privilege_and_leaves_no_file():
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        program = shutil.copy(UROCE, home)
        Path(home, "apps").mkdir()
        shutil.copy(BUILD / BENCH, Path(home, "apps"))
        before = set(Path(home).rglob("*"))
        nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        text = output(program, "demo", "--seconds", 0.05, cwd=home,
                      env={"XDG_RUNTIME_DIR": home, "HOME": home, "TMPDIR": home}, **nobody)
        assert set(Path(home).rglob("*")) == before
    assert all(words in text for words in ["kernel TCP", "Gb/s", "M/s", " us ", "verified"])


def bench(*arguments):
    return json.loads(output(UROCE, "bench", *arguments, "--json"))


def check_comparison(row):
    assert set(row) == {"name", "against", "unit", "uroce", "yardstick", "ratio", "ratio_min",
                        "ratio_max", "target", "met", "states"}
    is_latency = "latency" in row["name"] or "beside" in row["name"]
    is_bandwidth = "KiB" in row["name"] and row["against"] != "4 KiB WRITEs"
    assert row["unit"] == ("us" if is_latency else "Gb/s" if is_bandwidth else "M/s")
    assert row["uroce"] > 0 and row["yardstick"] > 0 and row["target"] > 0
    assert row["ratio_min"] <= row["ratio"] <= row["ratio_max"]
    # A target is a ceiling on a latency, and a floor on a rate. The ratio is printed rounded.
    ratios = [one["ratio"] for one in row["states"] or [row]]
    worst = max(ratios) if is_latency else min(ratios)
    assert worst == pytest.approx(row["target"], 1e-3) or row["met"] is (
        worst < row["target"] if is_latency else worst > row["target"])
    for state in row["states"]:
        assert state["state"] in ("near", "far") and state["line_ns"] > 0 and state["slices"] >= 2
        assert state["ratio"] == pytest.approx(state["uroce"] / state["yardstick"], 1e-3)


@pytest.mark.slow
@pytest.mark.alone
def test_the_bench_gives_the_ratio_of_each_pair():
    report = bench("--pairs", 1, "--seconds", 0.02)
    rows = report.pop("rows")
    assert report == {"pairs": 1, "seconds": 0.02}
    comparisons = [(row["name"], row["against"]) for row in rows]
    assert len(set(comparisons)) == len(comparisons)
    assert {(name, against) for name in ["64 KiB WRITE", "64 KiB READ", "64 KiB SEND",
                                         "64 B SEND latency"]
            for against in ["bare port", "kernel TCP"]} <= {*comparisons}
    for row in rows:
        check_comparison(row)
        assert row["ratio"] == pytest.approx(row["uroce"] / row["yardstick"], 1e-3)
        assert row["ratio_min"] == row["ratio_max"]


def test_the_bench_picks_rows_by_name_or_yardstick_and_gives_the_median_of_their_pairs():
    row, = bench("--only", "64 b send rate", "--pairs", 3, "--seconds", 0.01)["rows"]
    other, = bench("--only", "ITS MEDIAN", "--pairs", 2, "--seconds", 0.01)["rows"]
    assert (row["name"], other["against"]) == ("64 B SEND rate", "its median")
    for one in (row, other):
        check_comparison(one)
        # Whatever the runs gave, the ratio of their medians is within the range of their ratios.
        of_medians = one["uroce"] / one["yardstick"]
        assert one["ratio_min"] * 0.999 <= of_medians <= one["ratio_max"] * 1.001
    assert other["ratio"] == pytest.approx((other["ratio_min"] + other["ratio_max"]) / 2, 1e-3)


OURS = ["WRITE", "SEND", "READ"]


@pytest.mark.slow
@pytest.mark.parametrize("report, axis, points, unit, curves", [
    ("chains", "chain", [2**n for n in range(7)], "M/s", OURS),
    ("sizes", "size", [4**n for n in range(3, 10)], "Gb/s", [*OURS, "bare port", "kernel TCP"]),
    ("latencies", "size", [4**n for n in range(2, 7)], "us", ["SEND", "WRITE", "bare port"])])
def test_a_sweep_measures_every_point_and_plots_it(report, axis, points, unit, curves, tmp_path):
    rows = bench(report, "--pairs", 1, "--seconds", 0.01, "--plot", tmp_path / "plot.svg")["rows"]
    assert [(row.pop(axis), row.pop("unit")) for row in rows] == [(x, unit) for x in points]
    assert all(list(row) == curves and min(row.values()) > 0 for row in rows)

    plot = ElementTree.parse(tmp_path / "plot.svg")
    assert {*curves} <= {text.text for text in plot.iterfind(".//{*}text")}
    lines = [[[*map(float, point.split(","))] for point in line.get("points").split()]
             for line in plot.iterfind(".//{*}polyline")]
    assert [*map(len, lines)] == [len(points)] * len(curves)
    # Each curve has the figures that were printed, and all are drawn to one scale.
    drawn = sorted((row[curve], y) for curve, line in zip(curves, lines)
                   for row, (_, y) in zip(rows, line))
    (least, bottom), (most, top) = drawn[0], drawn[-1]
    assert top < bottom
    for value, y in drawn:
        assert y == pytest.approx(bottom + (top - bottom) * (value - least) / (most - least), abs=1)


@pytest.mark.parametrize("name, packet_bytes", [("64 B SEND", 64), ("64 KiB READ", 4096),
                                                ("MTU 1024", 1024), ("fetch-and-add", 8)])
def test_cycles_are_counted_for_both_ends_and_the_slower_one_sets_the_cores(name, packet_bytes):
    row, = bench("cycles", "--only", name, "--pairs", 1, "--iters", 1000)["rows"]
    cycles = row["requester_cycles"], row["responder_cycles"]
    assert name in row["name"] and min(cycles) > 0
    assert row["core_gbps"] == pytest.approx(8 * packet_bytes * row["tsc_ghz"] / max(cycles), 1e-3)
    assert row["projected_cores"] == pytest.approx(
        {str(gbps): gbps / row["core_gbps"] for gbps in (100, 200, 400)}, 1e-3)


@pytest.fixture(scope="module")
def careless_uroce(tmp_path_factory):
    """It finds wrong bytes in every transfer."""
    return with_bug(BENCH, "apps/common/pattern.c", "return differing == 0 &&",
                    "return differing != 0 &&", tmp_path_factory.mktemp("careless"))


@pytest.mark.slow
@pytest.mark.parametrize("report", ["targets --only KiB", "cycles", "chains", "sizes", "latencies"])
def test_the_bench_gives_no_figure_for_wrong_data(careless_uroce, report):
    done = run(careless_uroce, "bench", *report.split(), "--pairs", 1, "--seconds", 0.01, "--json")
    assert done.returncode == 1 and done.stdout == "" and "differ" in done.stderr


def test_the_example_runs_and_is_short():
    assert output(BUILD / "apps/write_and_read") == 'success: "hello over RoCEv2"\n'
    assert len((ROOT / "apps/examples/write_and_read.c").read_text().splitlines()) < 100
