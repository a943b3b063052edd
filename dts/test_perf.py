# SPDX-License-Identifier: BSD-3-Clause
"""The command line, as a user runs it."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import BUILD, ROOT, UROCE, output, perf, run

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
    ("serve --p 1", "perhaps --port or --priority or --pfc\n"),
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
        nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        text = output(program, "demo", "--seconds", 0.05, cwd=home,
                      env={"XDG_RUNTIME_DIR": home, "HOME": home, "TMPDIR": home}, **nobody)
        assert [path.name for path in Path(home).iterdir()] == ["uroce"]
    assert all(words in text for words in ["kernel TCP", "Gb/s", "M/s", " us ", "verified"])


@pytest.mark.slow
def test_the_bench_gives_the_ratio_of_each_pair():
    rows = json.loads(output(UROCE, "bench", "--pairs", 1, "--seconds", 0.02, "--json"))["rows"]
    assert {"bare port", "kernel TCP"} <= {row["against"] for row in rows}
    for row in rows:
        assert row["ratio"] == pytest.approx(row["uroce"] / row["yardstick"], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("report, axis", [("chains", "chain"), ("sizes", "size"),
                                          ("latencies", "size")])
def test_a_sweep_measures_every_point_and_plots_it(report, axis, tmp_path):
    plot = tmp_path / "plot.svg"
    rows = json.loads(output(UROCE, "bench", report, "--pairs", 1, "--seconds", 0.01, "--json",
                             "--plot", plot))["rows"]
    points = [row.pop(axis) for row in rows]
    assert len(points) > 4 and points == sorted(set(points))
    assert all(value > 0 for row in rows for key, value in row.items() if key != "unit")
    assert ElementTree.parse(plot).getroot().tag.endswith("svg")


def test_cycles_are_counted_for_both_ends():
    row, = json.loads(output(UROCE, "bench", "cycles", "--only", "64 B SEND", "--pairs", 1,
                             "--iters", 1000, "--json"))["rows"]
    assert row["requester_cycles"] > 0 and row["responder_cycles"] > 0


def test_the_example_runs_and_is_short():
    assert output(BUILD / "apps/write_and_read") == 'success: "hello over RoCEv2"\n'
    assert len((ROOT / "apps/examples/write_and_read.c").read_text().splitlines()) < 100
