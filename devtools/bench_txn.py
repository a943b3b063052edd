# SPDX-License-Identifier: BSD-3-Clause
"""The transaction protocols beside one another, with the targets. Takes options of 'uroce txn'."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

UROCE = Path(__file__).resolve().parent.parent / "build/uroce"
PROTOCOLS = "farm", "ford", "fasst", "hybrid", "motor", "crest", "aura"

Row = dict[str, Any]


def txn(*options: str) -> Row:
    done = subprocess.run([str(UROCE), "txn", "--json", *options], stdout=subprocess.PIPE)
    if done.returncode != 0:
        sys.exit(done.returncode)
    result: Row = json.loads(done.stdout)
    return result


def verdict(is_met: bool, figure: str) -> str:
    return f"{figure} {'met' if is_met else 'MISSED'}"


def at_least(ratio: float, target: float) -> str:
    return f"{verdict(ratio >= target, f'{ratio:8.2f}'):15}"


def print_newer_targets(rows: dict[tuple[str, str, str], Row]) -> None:
    for contention in "low", "high":
        motor = rows["analytics", contention, "motor"]
        aborts = motor["reader_abort_rate"]
        print(f"motor/ford>=1.5, analytics {contention}:", at_least(motor["over_ford"], 1.5),
              "its readers' aborts<5%:", verdict(aborts < 0.05, f"{aborts:.1%}"))
    print("crest/ford>=1.5, tpcc high:", at_least(rows["tpcc", "high", "crest"]["over_ford"], 1.5))
    share = max(row["atomics_per_commit"] / rows[workload, contention, "ford"]["atomics_per_commit"]
                for (workload, contention, protocol), row in rows.items() if protocol == "aura")
    print("aura/ford<0.1 in atomics, at worst:", verdict(share < 0.1, f"{share:.4f}"))
    moving = txn("--protocol", "aura", "--workload", "hotspot", "--threads", "2", "--seconds", "8")
    print(f"aura, two threads, a hot set that moves each second: its last new plan comes after"
          f" {moving['settle_ms']:.0f} ms; {moving['lock_requests_per_commit']:.2f} RPCs for locks"
          " in a commit")


def main() -> int:
    rows = {(row["workload"], row["contention"], row["protocol"]): row
            for row in txn("--compare", "--rounds", "5", *sys.argv[1:])["rows"]}
    print(f"{'ktxn/s':14}", *[f"{name:>6}" for name in PROTOCOLS],
          " ford/farm>=1.5 hybrid/best>=.95 hybrid/ford>=1.2")
    for workload, contention in dict.fromkeys(key[:2] for key in rows):
        _, ford, _, hybrid, *_ = group = [rows[workload, contention, name] for name in PROTOCOLS]
        must_lead = contention == "high" or workload == "scan"
        print(f"{workload:9} {contention:4}", *[f"{row['ktps']:6.1f}" for row in group],
              at_least(ford["over_farm"], 1.5),
              at_least(min(hybrid["over_ford"], hybrid["over_fasst"]), 0.95),
              at_least(hybrid["over_ford"], 1.2) if must_lead else "")
    print_newer_targets(rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
