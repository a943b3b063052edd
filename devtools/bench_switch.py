# SPDX-License-Identifier: BSD-3-Clause
"""Three senders share a bottleneck in 'uroce switch', under each algorithm."""

import json
import os
import subprocess
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
# The DCQCN paper's 40 Gb/s, twenty times slower: its rates are divided, and its timers multiplied.
GBPS = 2
SCALED = ("rpg_max_rate=2000 rpg_ai_rate=2 rpg_hai_rate=10 rpg_time_reset=1100 dce_tcp_rtt=1100"
          " min_time_between_cnps=1000 timely_step_mbps=2")


def share(tuning: str, seconds: float, *options: str) -> tuple[list[list[float]], dict[str, int]]:
    """For each sender its Gb/s, CNPs and packets sent again; and the switch's counters."""
    name = f"share{os.getpid()}-"
    ports = [f"--port=memif:{name}{number}" for number in range(4)]
    with subprocess.Popen([BUILD / "uroce", "switch", *ports, *options, "--json"],
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as switch:
        try:
            text = subprocess.check_output([BUILD / "dts/senders", name, str(seconds), tuning],
                                           text=True, timeout=seconds + 60)
        finally:
            switch.terminate()
        counters = json.loads(switch.communicate()[0])
    return [[float(word) for word in line.split()] for line in text.splitlines()], counters


def main() -> None:
    for name in "dcqcn", "timely", "swift", "none":
        # Those that go by the delay get a switch that marks nothing.
        marking = ["--kmin=63m", "--kmax=64m"] * (name in ("timely", "swift"))
        senders, counters = share(f"cc={name} {SCALED}", 12, f"--gbps={GBPS}", *marking)
        rates = [sender[0] for sender in senders]
        print(f"{name:6} Gb/s {rates}, the slowest {min(rates) / max(rates):.0%} of the fastest;"
              f" {sum(sender[1] for sender in senders):.0f} CNPs, {counters['drops']} drops")


if __name__ == "__main__":
    main()
