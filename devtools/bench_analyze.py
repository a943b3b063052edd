# SPDX-License-Identifier: BSD-3-Clause
"""'uroce analyze' beside tshark, on a simulated incast of a gigabyte, in the page cache."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

UROCE = str(Path(__file__).resolve().parent.parent / "build/uroce")
PAIRS = 3


def run(*command: str) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB."""
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{command[0]} failed")
    return time.monotonic() - start, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        path = f"{home}/incast.pcapng"
        subprocess.run([UROCE, *"sim incast --ms 210 --loss 0.01% --snap 9000 --pcap".split(),
                        path], check=True, stdout=subprocess.DEVNULL)
        frames = json.loads(subprocess.check_output([UROCE, "analyze", path, "--json"]))["frames"]
        print(f"{os.path.getsize(path) / 1e9:.2f} GB, {frames} frames")
        # The least that tshark must do to follow PSNs. It checks no ICRC.
        pairs = [(run(UROCE, "analyze", path),
                  run("tshark", "-n", "-r", path, "-T", "fields", "-e", "infiniband.bth.psn"))
                 for _ in range(PAIRS)]
    for name, runs in zip(["uroce analyze", "tshark"], zip(*pairs)):
        print(f"{name:14} {statistics.median(seconds for seconds, _ in runs):7.2f} s"
              f" {max(peak for _, peak in runs):7.0f} MB")
    print(f"{statistics.median(theirs[0] / ours[0] for ours, theirs in pairs):.0f} times as fast")


if __name__ == "__main__":
    main()
