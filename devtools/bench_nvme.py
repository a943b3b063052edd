# SPDX-License-Identifier: BSD-3-Clause
"""The NVMe-oF target on a file in build/, in turn with fio's io_uring on the same file."""

import json
import tempfile
from functools import partial

from bench_programs import ROOT, UROCE, Row, output, report

PAIRS = 7
SPAN = "256m"
SECONDS = "1"


def ours(path: str, size: str, depth: int, is_write: bool) -> float:
    return float(json.loads(output(
        UROCE, "nvme", "bench", "--json", "--file", path, "--span", SPAN, "--seconds", SECONDS,
        *f"--size {size} --depth {depth} {'--overwrite --writes 1' * is_write}".split()
    ))["iops"]) / 1e3


def fio(path: str, size: str, depth: int, is_write: bool) -> float:
    kind = "write" if is_write else "read"
    return float(json.loads(output(
        "fio", "--name=a", f"--filename={path}", "--output-format=json", "--ioengine=io_uring",
        *f"--direct=1 --rw=rand{kind} --bs={size} --iodepth={depth} --size={SPAN}".split(),
        "--time_based", f"--runtime={SECONDS}"))["jobs"][0][kind]["iops"]) / 1e3


def main() -> None:
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as directory:
        path = f"{directory}/disk.img"
        # Blocks that have never been written are read without the disk.
        ours(path, "1m", 8, is_write=True)
        for load in ("4k", 32, False), ("4k", 32, True), ("128k", 8, False):
            report(Row(f"{load[0]} {'writes' if load[2] else 'reads'}, depth {load[1]}", "k/s",
                       partial(ours, path, *load), "local fio", partial(fio, path, *load), 0.8),
                   PAIRS)


if __name__ == "__main__":
    main()
