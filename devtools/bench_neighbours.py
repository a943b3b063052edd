# SPDX-License-Identifier: BSD-3-Clause
"""A bystander's longest gap between completions, while other programs on its host come and go.

The bystander keeps one WRITE of 64 bytes in flight. A gap includes any time for which it or a
daemon has no CPU. './dev bench neighbours' runs this in a network namespace of its own.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Iterator

BUILD = Path(__file__).resolve().parent.parent / "build"
# The jobs of dts/programs/neighbour.c.
NEIGHBOURS = {"starts": "starts and connects", "shared_memory": "4 GiB from uroce_alloc",
              "ordinary_memory": "4 GiB of ordinary memory", "many_qps": "10,000 QPs"}
ADDRESS = "10.0.0.1"
PORTS = ["memif", "local"]
# How long the bystander is watched alone, and after a neighbour's death.
WATCH_SECONDS = 2
Process = subprocess.Popen[bytes]
Gaps = dict[str, list[float]]


@contextlib.contextmanager
def started(socket: Path, *arguments: str) -> Iterator[Process]:
    with subprocess.Popen([str(BUILD / "uroce"), *arguments], stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT,
                          env={**os.environ, "UROCE_SOCKET": str(socket)}) as process:
        try:
            yield process
        finally:
            process.kill()


def expect(process: Process, words: str) -> str:
    assert process.stdout is not None
    line = process.stdout.readline().decode()
    if words not in line:
        raise SystemExit(f"expected '{words}' from {process.args!r}, and got '{line.strip()}'")
    return line


def program(socket: Path, name: str, *arguments: str) -> contextlib.AbstractContextManager[Process]:
    return started(socket, "run", "--", str(BUILD / "dts" / name), *arguments)


def longest_gap(bystander: Process) -> float:
    """The bystander's longest gap since the previous call, in milliseconds."""
    bystander.send_signal(signal.SIGUSR1)
    return float(json.loads(expect(bystander, '"failures": 0,'))["longest_gap_ms"])


def start_bystander(stack: contextlib.ExitStack, port: str, near: Path) -> Process:
    far = near.with_name("far") if port == "memif" else near
    for socket, address in {far: "10.0.0.2", near: ADDRESS}.items():
        daemon = started(socket, "serve", "--port", port, "--ip", f"{address}/24")
        expect(stack.enter_context(daemon), "is on")
    meeting = str(near.with_name("meeting"))
    stack.enter_context(program(far, "load", "server", meeting))
    bystander = stack.enter_context(program(near, "load", "client", meeting))
    expect(bystander, "operations")
    # The first request may have to wait for the link.
    while True:
        time.sleep(0.1)
        bystander.send_signal(signal.SIGUSR1)
        if json.loads(expect(bystander, "operations"))["operations"] != 0:
            return bystander


def measure(port: str, jobs: list[str], runs: int) -> Gaps:
    gaps: Gaps = {}
    with contextlib.ExitStack() as stack:
        socket = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "near"
        bystander = start_bystander(stack, port, socket)
        for _ in range(runs):
            time.sleep(WATCH_SECONDS)
            gaps.setdefault("alone", []).append(longest_gap(bystander))
            for job in jobs:
                with program(socket, "neighbour", job, ADDRESS) as neighbour:
                    expect(neighbour, "ready")
                    gaps.setdefault(NEIGHBOURS[job], []).append(longest_gap(bystander))
                time.sleep(WATCH_SECONDS)
                gaps.setdefault(f"{NEIGHBOURS[job]}: killed", []).append(longest_gap(bystander))
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench neighbours", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--port", choices=PORTS, help="only this one")
    parser.add_argument("--only", choices=list(NEIGHBOURS), help="only this neighbour")
    parser.add_argument("--json", action="store_true", help="each run's gap, in milliseconds")
    arguments = parser.parse_args()
    jobs = [arguments.only] if arguments.only else list(NEIGHBOURS)
    ports = [arguments.port] if arguments.port else PORTS
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    results = {port: measure(port, jobs, arguments.runs) for port in ports}
    if arguments.json:
        print(json.dumps(results))
        return
    print(f"{'Longest gap in ms: median (worst)':34}", *[f"{port:>18}" for port in ports])
    for row in results[ports[0]]:
        cells = [f"{statistics.median(gaps[row]):.1f} ({max(gaps[row]):.1f})"
                 for gaps in results.values()]
        print(f"{row:34}", *[f"{cell:>18}" for cell in cells])


if __name__ == "__main__":
    main()
