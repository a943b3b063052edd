# SPDX-License-Identifier: BSD-3-Clause
"""Debian's perftest, UCX and Open MPI on uroce, each in turn with a yardstick.

The distance between the two cores is taken before and after each run, as 'uroce bench' does for its
slices. Runs are reported by that, and one in which it changed is dropped. './dev bench programs'
runs this in a network namespace of its own.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
UROCE = str(ROOT / "build/uroce")
# As in apps/bench/measure/slices.c.
SAME_STATE = 1.7
NEAR_NS = 100
ONE_CPU = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


class Row(NamedTuple):
    name: str
    unit: str
    ours: Callable[[], float]
    against: str
    theirs: Callable[[], float]
    target: float  # the highest ratio for a time, and the lowest for a rate


def output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=300).stdout


def pair(server: list[str], client: list[str], port: int) -> str:
    with subprocess.Popen(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while f":{port} " not in output("ss", "-ltn"):
                if process.poll() is not None:
                    raise SystemExit(f"{' '.join(server)} failed")
                time.sleep(0.01)
            return output(*client)
        finally:
            process.terminate()


def on_uroce(engine: str) -> list[str]:
    """An engine may be a network's name. "earlier" is the daemon of the build in --earlier."""
    if engine in ("infiniband", "iwarp"):
        return ["env", f"UROCE_SOCKET={os.environ['UROCE_SOCKET']}.{engine}", UROCE, "run",
                "--network", engine, "--"]
    if engine == "earlier":
        return ["env", f"UROCE_SOCKET={os.environ['UROCE_SOCKET']}.earlier",
                os.environ["EARLIER_UROCE"], "run", "--"]
    return [UROCE, "run", *(["--engine", engine] if engine else []), "--"]


def perftest(arguments: str, column: int, engine: str = "", one_cpu: bool = False) -> float:
    """On one CPU, the two programs and their daemon are all on that one."""
    socket = f"UROCE_SOCKET={os.environ['UROCE_SOCKET']}.one"
    command = [*(["env", socket, *ONE_CPU] if one_cpu else []), *on_uroce(engine),
               *arguments.split(), "-F", *(["-R"] if engine == "iwarp" else [])]
    rows = re.findall(r"^ \d+ .*", pair(command, command + ["127.0.0.1"], 18515), re.M)
    return float(rows[-1].split()[column])


def cmtime(engine: str) -> float:
    """The time to make and end a connection, which is the sum of cmtime's steps."""
    command = [*on_uroce(engine), "cmtime", "-c", "500"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            # It shows no sign of listening.
            time.sleep(0.5)
            text = output(*command, "-s", "127.0.0.1")
        finally:
            server.terminate()
    return sum(float(line.split()[-1]) for line in text.splitlines() if re.match(r".*: +\d", line))


def qperf(size: str, test: str, scale: float) -> float:
    text = pair(["qperf"], ["qperf", "127.0.0.1", "-uu", "-t", "1", "-m", size, test], 19765)
    return float(text.split()[-2]) * scale


def ucx(is_ours: bool, arguments: str, column: int, scale: float) -> float:
    """Over TCP it is UCX's own transport, and no uroce is involved."""
    command = ([*on_uroce(""), "env", "UCX_TLS=rc_verbs,ud_verbs"] if is_ours
               else ["env", "UCX_TLS=tcp", "UCX_NET_DEVICES=lo"]) + ["ucx_perftest"]
    text = pair(command, [*command, "127.0.0.1", *arguments.split()], 13337)
    return float(text.partition("Final:")[2].split()[column]) * scale


def alltoall(engine: str) -> float:
    program = Path(os.environ["UROCE_SOCKET"]).with_name("alltoall")
    if not program.exists():
        output("mpicc", "-O2", "-x", "c", str(ROOT / "dts/programs/alltoall.mpi"), "-x", "none",
               "-o", str(program))
    return float(output(*on_uroce(engine), "env", "UCX_TLS=rc_verbs,ud_verbs,self", *(
        "mpirun --allow-run-as-root --oversubscribe -n 8 --mca pml ucx --mca opal_common_ucx_tls"
        " any --mca opal_common_ucx_devices any").split(), str(program)))


def bench(*arguments: str) -> Any:
    return json.loads(output(UROCE, "bench", *arguments, "--pairs", "1", "--json"))["rows"][0]


def ring(row: str) -> float:
    return float(bench("ring", "--only", row)["yardstick"])


def distance() -> float:
    return float(bench("distance")["line_ns"] or math.nan)


def latency(tool: str, engine: str = "", one_cpu: bool = False) -> Callable[[], float]:
    count = 5000 if one_cpu or engine not in ("", "infiniband", "iwarp") else 50000
    return partial(perftest, f"{tool} -s 64 -n {count}", 4, engine, one_cpu)


def bandwidth(tool: str, engine: str = "", one_cpu: bool = False) -> Callable[[], float]:
    return partial(perftest, f"{tool} -n 10000 -N --report_gbits", 3, engine, one_cpu)


def rate(engine: str = "") -> Callable[[], float]:
    return partial(perftest, "ib_write_bw -s 64 -n 1000000 -N", 4, engine)


TAG_BW = "-t tag_bw -s 65536 -n 10000 -w 1000", 5, 8 * 2**20 / 1e9
TAG_LAT = "-t tag_lat -s 64 -n 20000 -w 1000", 1, 1.0
RING_LATENCY, RING_BULK = partial(ring, "latency"), partial(ring, "KiB")
TCP_LATENCY = partial(qperf, "64", "tcp_lat", 1e-3)

ROWS = [
    Row("ib_send_lat, 64 B", "us", latency("ib_send_lat"), "bare ring", RING_LATENCY, 2.5),
    Row("ib_read_lat, 64 B, round trip", "us", latency("ib_read_lat"), "bare ring", RING_LATENCY,
        10),
    Row("ib_write_lat, 64 B", "us", latency("ib_write_lat"), "daemon",
        latency("ib_write_lat", "daemon"), 0.5),
    Row("ib_send_lat -e, 64 B", "us", latency("ib_send_lat -e"), "kernel TCP", TCP_LATENCY, 1),
    *[Row(f"{tool}, 64 KiB", "Gb/s", bandwidth(tool), "bare ring", RING_BULK, 1)
      for tool in ["ib_write_bw", "ib_read_bw", "ib_send_bw"]],
    Row("ib_write_bw, 64 KiB", "Gb/s", bandwidth("ib_write_bw"), "kernel TCP",
        partial(qperf, "65536", "tcp_bw", 8e-9), 1.5),
    Row("ib_write_bw, 64 KiB", "Gb/s", bandwidth("ib_write_bw"), "daemon",
        bandwidth("ib_write_bw", "daemon"), 1),
    Row("ib_write_bw, 64 B", "M/s", rate(), "bare ring", partial(ring, "rate"), 0.5),
    Row("network InfiniBand, ib_send_lat", "us", latency("ib_send_lat", "infiniband"), "RoCE",
        latency("ib_send_lat"), 1.25),
    Row("network InfiniBand, ib_write_bw", "Gb/s", bandwidth("ib_write_bw", "infiniband"), "RoCE",
        bandwidth("ib_write_bw"), 0.75),
    Row("network iWARP, ib_send_lat", "us", latency("ib_send_lat", "iwarp"), "kernel TCP",
        TCP_LATENCY, 1.2),
    Row("network iWARP, ib_write_bw", "Gb/s", bandwidth("ib_write_bw", "iwarp"), "kernel TCP",
        partial(qperf, "65536", "tcp_bw", 8e-9), 0.8),
    Row("UCX tag_lat, 64 B", "us", partial(ucx, True, *TAG_LAT), "UCX on TCP",
        partial(ucx, False, *TAG_LAT), 0.25),
    Row("UCX tag_bw, 64 KiB", "Gb/s", partial(ucx, True, *TAG_BW), "UCX on TCP",
        partial(ucx, False, *TAG_BW), 3),
    Row("MPI alltoall, 8 ranks, 1 KiB", "us", partial(alltoall, ""), "daemon",
        partial(alltoall, "daemon"), 1),
    Row("ib_send_lat on one CPU", "us", latency("ib_send_lat", "", True), "daemon",
        latency("ib_send_lat", "daemon", True), 1),
    Row("ib_write_bw on one CPU", "Gb/s", bandwidth("ib_write_bw", "", True), "daemon",
        bandwidth("ib_write_bw", "daemon", True), 1),
    Row("daemon, ib_write_bw, 64 B", "M/s", rate("daemon"), "earlier", rate("earlier"), 3),
    Row("daemon, ib_write_bw, 64 KiB", "Gb/s", bandwidth("ib_write_bw", "daemon"), "earlier",
        bandwidth("ib_write_bw", "earlier"), 1.5),
    Row("cmtime, a connection", "us", partial(cmtime, ""), "earlier", partial(cmtime, "earlier"),
        0.25),
]


class Run(NamedTuple):
    is_ours: bool
    value: float
    line_ns: float  # NaN if the distance changed during the run


def measure(row: Row, pairs: int) -> list[Run]:
    runs, before = [], distance()
    for turn in range(2 * pairs):
        # Each goes first as often as the other.
        is_ours = (turn + turn // 2) % 2 == 0
        value = (row.ours if is_ours else row.theirs)()
        after = distance()
        agree = before < SAME_STATE * after and after < SAME_STATE * before
        runs.append(Run(is_ours, value, (before + after) / 2 if agree else math.nan))
        before = after
    return runs


def states(runs: list[Run]) -> dict[str, list[Run]]:
    """Only those in which both have run. If there is none, all runs are of the state "any"."""
    kept = sorted((run for run in runs if not math.isnan(run.line_ns)), key=lambda run: run.line_ns)
    between = float(NEAR_NS)
    if kept and kept[-1].line_ns >= SAME_STATE * kept[0].line_ns:
        between = math.sqrt(kept[0].line_ns * kept[-1].line_ns)
    elif kept:
        between = math.inf if kept[len(kept) // 2].line_ns < NEAR_NS else 0
    found = {"near": [run for run in kept if run.line_ns < between],
             "far": [run for run in kept if run.line_ns >= between]}
    return {name: own for name, own in found.items()
            if len({run.is_ours for run in own}) == 2} or {"any": runs}


def report(row: Row, pairs: int) -> None:
    for name, runs in states(measure(row, pairs)).items():
        ours, theirs = [statistics.median(run.value for run in runs if run.is_ours == which)
                        for which in (True, False)]
        is_time = row.unit == "us"
        met = ours / theirs <= row.target if is_time else ours / theirs >= row.target
        print(f"{row.name:31} {row.against:10} {name:4}"
              f" {statistics.median(run.line_ns for run in runs):4.0f} {len(runs):4}"
              f" {ours:7.2f} {theirs:7.2f} {row.unit:4} {ours / theirs:6.2f}"
              f"  {'<=' if is_time else '>='} {row.target:<4} {'met' if met else 'MISSED'}",
              flush=True)


def report_ranks() -> None:
    for ranks in (2, 256):
        found = json.loads(output(*on_uroce(""), str(ROOT / "build/dts/ranks"), "all-to-all",
                                  str(ranks)))
        print(f"{ranks} ranks, all to all: rings take {found['ring_bytes'] / 2**20:.1f} MiB,"
              f" and an empty poll {found['poll_ns']:.0f} ns", flush=True)


def idle_share(pid: int) -> float:
    def running_ns() -> int:
        tasks = Path(f"/proc/{pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

    time.sleep(3)
    before = running_ns()
    time.sleep(5)
    return (running_ns() - before) / 5e9


def report_idle(name: str, *command: str) -> None:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        print(f"idle {name}: {idle_share(process.pid):.2%} of a core", flush=True)
        process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench programs", description=__doc__)
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--only", default="", help="the rows whose name has this text")
    parser.add_argument("--earlier", metavar="UROCE",
                        help="the program of another build, for the rows that compare with one")
    arguments = parser.parse_args()
    os.environ["EARLIER_UROCE"] = arguments.earlier or ""
    subprocess.run("ip link set lo up; ip link add d0 up type veth peer d1; ip link set d1 up;"
                   "ip address add 192.0.2.1/24 dev d0", shell=True, check=True)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["UROCE_SOCKET"] = f"{directory}/socket"
        os.environ.pop("UROCE_ENGINE", None)
        if arguments.only in "idle":
            report_idle("daemon on local", UROCE, "serve", "--port", "local")
            report_idle("daemon on memif", UROCE, "serve", "--port", "memif", "--ip", "10.0.0.1")
            report_idle("program", *on_uroce(""), "ibv_rc_pingpong", "-g", "0")
        if arguments.only in "256 ranks":
            report_ranks()
        print(f"{'':31} {'against':10} {'cores, ns':>9} {'runs':>4} {'uroce':>7} {'theirs':>7}"
              f" {'':4} {'ratio':>6}  target")
        # This keeps one daemon up for all the runs.
        with subprocess.Popen([*on_uroce(""), "cat"], stdin=subprocess.PIPE):
            for row in ROWS:
                if arguments.only in row.name and (arguments.earlier or row.against != "earlier"):
                    report(row, arguments.pairs)


if __name__ == "__main__":
    main()
