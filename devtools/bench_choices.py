# SPDX-License-Identifier: BSD-3-Clause
"""Each operation on each service, in turn, for doc/choosing.md: bench_choices.py [ROUNDS]."""

import collections
import json
import statistics
import subprocess
import sys

ROWS = ["write rc", "write uc", "send rc", "send uc", "send ud", "read rc", "faa rc", "cas rc"]
COLUMNS = {"us": ("p50_us", ["--lat"]), "M/s": ("mops", ["--size", "64"]),
           "4 KiB Gb/s": ("gbps", ["--size", "4k"]), "64 KiB Gb/s": ("gbps", ["--size", "64k"])}


def measure(row: str, column: str) -> float | None:
    (operation, service), (key, options) = row.split(), COLUMNS[column]
    is_atomic = operation in ("faa", "cas")
    if is_atomic and key == "gbps" or service == "ud" and "64k" in options:
        return None
    result = subprocess.run(
        ["build/uroce", "perf", operation, "--transport", service, "--seconds", "0.05", "--json",
         *([] if is_atomic and key == "mops" else options)], check=True, stdout=subprocess.PIPE)
    return float(json.loads(result.stdout)[key])


def main(rounds: str = "9") -> None:
    figures = collections.defaultdict(list)
    for _ in range(int(rounds)):
        for column in COLUMNS:
            for row in ROWS:
                if (figure := measure(row, column)) is not None:
                    figures[row, column].append(figure)
    print(" " * 10 + "".join(f"{column:>22}" for column in COLUMNS))
    for row in ROWS:
        cells = [f"{statistics.median(runs):.3g} ({min(runs):.2g}-{max(runs):.3g})" if runs else "-"
                 for runs in (figures[row, column] for column in COLUMNS)]
        print(f"{row:10}" + "".join(f"{cell:>22}" for cell in cells))


if __name__ == "__main__":
    main(*sys.argv[1:])
