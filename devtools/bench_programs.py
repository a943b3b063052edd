# SPDX-License-Identifier: BSD-3-Clause
"""Unmodified perftest and UCX through the daemon, beside kernel TCP, in alternating pairs.

'./dev bench programs' runs it in a network namespace of its own.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Callable

UROCE = str(Path(__file__).resolve().parent.parent / "build/uroce")
Figures = list[float]


def pair(server: list[str], client: list[str], port: int) -> str:
    with subprocess.Popen(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while f":{port} " not in subprocess.getoutput("ss -ltn"):
                if process.poll() is not None:
                    raise SystemExit(f"{' '.join(server)} failed")
                time.sleep(0.01)
            return subprocess.run(client, check=True, capture_output=True, text=True,
                                  timeout=120).stdout
        finally:
            process.terminate()


def perftest(arguments: str, *columns: int) -> Figures:
    command = [UROCE, "run", "--", *arguments.split(), "-F"]
    rows = re.findall(r"^ \d+ .*", pair(command, command + ["127.0.0.1"], 18515), re.M)
    return [float(rows[-1].split()[column]) for column in columns]


def qperf(size: str, test: str, scale: float) -> Figures:
    text = pair(["qperf"], ["qperf", "127.0.0.1", "-uu", "-t", "1", "-m", size, test], 19765)
    return [float(text.split()[-2]) * scale]


def ucx(on_uroce: bool, arguments: str, column: int, scale: float) -> Figures:
    """Over TCP it is UCX's own transport, and no uroce is involved."""
    command = ([UROCE, "run", "--", "env", "UCX_TLS=rc_verbs,ud_verbs"] if on_uroce
               else ["env", "UCX_TLS=tcp", "UCX_NET_DEVICES=lo"]) + ["ucx_perftest"]
    text = pair(command, [*command, "127.0.0.1", *arguments.split()], 13337)
    return [float(text.partition("Final:")[2].split()[column]) * scale]


TAG_BW = "-t tag_bw -s 65536 -n 20000 -w 1000", 5, 8 * 2**20 / 1e9
TAG_LAT = "-t tag_lat -s 64 -n 10000 -w 1000", 1, 1.0

ROWS: list[tuple[str, str, Callable[[], Figures], Callable[[], Figures]]] = [
    ("ib_write_bw, 64 KiB", "Gb/s", lambda: perftest("ib_write_bw -n 40000 -N --report_gbits", 3),
     lambda: qperf("65536", "tcp_bw", 8e-9)),
    ("ib_send_lat, 64 B, one way", "us", lambda: perftest("ib_send_lat -s 64 -n 20000", 4, 7),
     lambda: qperf("64", "tcp_lat", 1e-3)),
    ("ib_write_lat, 64 B, one way", "us", lambda: perftest("ib_write_lat -s 64 -n 20000", 4, 7),
     lambda: qperf("64", "tcp_lat", 1e-3)),
    ("ib_read_lat, 64 B, round trip", "us", lambda: perftest("ib_read_lat -s 64 -n 20000", 4, 7),
     lambda: qperf("64", "tcp_lat", 2e-3)),
    ("UCX tag_bw, 64 KiB", "Gb/s", lambda: ucx(True, *TAG_BW), lambda: ucx(False, *TAG_BW)),
    ("UCX tag_lat, 64 B, one way", "us", lambda: ucx(True, *TAG_LAT), lambda: ucx(False, *TAG_LAT)),
]


def idle_share(pid: int) -> float:
    def running_ns() -> int:
        tasks = Path(f"/proc/{pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

    time.sleep(1)
    before = running_ns()
    time.sleep(5)
    return (running_ns() - before) / 5e9


def report_idle(*options: str) -> None:
    with subprocess.Popen([UROCE, "serve", *options], stderr=subprocess.DEVNULL) as daemon:
        print(f"idle on {options[1]}: {idle_share(daemon.pid):.2%} of a core")
        daemon.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench programs", description=__doc__)
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--only", default="", help="the rows whose name has this text")
    arguments = parser.parse_args()
    pairs = range(arguments.pairs)
    subprocess.run("ip link set lo up; ip link add d0 up type veth peer d1; ip link set d1 up;"
                   "ip address add 192.0.2.1/24 dev d0", shell=True, check=True)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["UROCE_SOCKET"] = f"{directory}/socket"
        if arguments.only in "idle":
            report_idle("--port", "local")
            report_idle("--port", "memif", "--ip", "10.0.0.1")
        print(f"{'':30} {'uroce':>7} {'TCP':>7}      ratio (range)     p99")
        for name, unit, subject, yardstick in (row for row in ROWS if arguments.only in row[0]):
            ours, theirs = zip(*[(subject(), yardstick()) for _ in pairs])
            ratios = sorted(one[0] / other[0] for one, other in zip(ours, theirs))
            first, *tail = map(statistics.median, zip(*ours))
            print(f"{name:30} {first:7.1f} {statistics.median(one[0] for one in theirs):7.1f}"
                  f" {unit:4} {statistics.median(ratios):5.2f} ({ratios[0]:.2f}-{ratios[-1]:.2f})",
                  *[f"{figure:.0f} us" for figure in tail], flush=True)


if __name__ == "__main__":
    main()
