# SPDX-License-Identifier: BSD-3-Clause
"""The transaction protocols beside one another, with the targets. Takes options of 'uroce txn'."""

import json
import subprocess
import sys
from pathlib import Path

UROCE = Path(__file__).resolve().parent.parent / "build/uroce"


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:8.2f} {'met' if ratio >= target else 'MISSED':6}"


def main() -> int:
    done = subprocess.run([str(UROCE), "txn", "--compare", "--rounds", "9", "--json",
                           *sys.argv[1:]], stdout=subprocess.PIPE)
    if done.returncode != 0:
        return done.returncode
    rows = json.loads(done.stdout)["rows"]
    print(f"{'ktxn/s':14} {'farm':>6} {'ford':>6} {'fasst':>6} {'hybrid':>6}"
          "  ford/farm>=1.5 hybrid/best>=.95 hybrid/ford>=1.2")
    for first in range(0, len(rows), 4):
        _, ford, _, hybrid = group = rows[first:first + 4]
        must_lead = hybrid["contention"] == "high" or hybrid["workload"] == "scan"
        print(f"{hybrid['workload']:9} {hybrid['contention']:4}",
              *[f"{row['ktps']:6.1f}" for row in group], verdict(ford["over_farm"], 1.5),
              verdict(min(hybrid["over_ford"], hybrid["over_fasst"]), 0.95),
              verdict(hybrid["over_ford"], 1.2) if must_lead else "")
    return 0


if __name__ == "__main__":
    sys.exit(main())
