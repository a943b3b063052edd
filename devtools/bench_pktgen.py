# SPDX-License-Identifier: BSD-3-Clause
"""The highest rate of UC WRITEs that an engine takes with no loss, found by halving (RFC 2544).

'./dev bench pktgen' runs it in a network namespace of its own. memif has flow control and never
loses, so there the figure is the rate that the two ends reach.
"""

import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

UROCE = str(Path(__file__).resolve().parent.parent / "build/uroce")
HEADERS = 78  # of a WRITE over IPv4, with the ICRC and the FCS
FRAMES = [82, 128, 256, 512, 1024, 1518, 4174]
STEPS = 7
CORES = sorted(os.sched_getaffinity(0))


def ask(command: str) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(subprocess.check_output([UROCE, *command.split(),
                                                                 "--json"]))
    return result


def loss_free_rate(sender: str, sink: int) -> float:
    def counters() -> dict[str, int]:
        return dict(ask(f"stat --pid {sink} --no-qps")["port"]["counters"])

    def trial(limit: str) -> tuple[float, bool]:
        before, sent = counters(), ask(f"{sender} {limit}")
        time.sleep(0.05)
        after = counters()
        taken, dropped = (after[name] - before[name]
                          for name in ("rx_write_requests", "rx_out_of_buffer"))
        if taken + dropped + sent["unsent"] != sent["frames"]:
            print(f"  of {sent['frames']} frames, {taken} were taken and {dropped} dropped")
        return sent["pps"], taken == sent["frames"]

    high, is_whole = trial("")
    best = high if is_whole else 0
    for _ in range(0 if is_whole else STEPS):
        rate, is_whole = trial(f"--pps {(best + high) / 2:.0f}")
        best, high = (rate, high) if is_whole else (best, rate)
    return best


def measure(theirs: str, ours: str, options: str) -> list[float]:
    with subprocess.Popen([UROCE, *f"pktgen sink --port {ours} --ip 198.18.0.1/24 --from 198.18.0.2"
                           f" --lcores {CORES[0]}".split()], stderr=subprocess.PIPE,
                          stdout=subprocess.DEVNULL, text=True) as sink:
        try:
            assert sink.stderr is not None
            aim = sink.stderr.readline().partition("ready for:")[2]
            rates = [loss_free_rate(f"pktgen --port {theirs} --ip 198.18.0.2/24 {aim} {options}"
                                    f" --lcores {CORES[-1]} --size {frame - HEADERS}", sink.pid)
                     for frame in FRAMES]
        finally:
            sink.terminate()
    if sink.returncode != 0:
        raise SystemExit("the sink's memory is wrong")
    return rates


def main() -> None:
    subprocess.run("ip link add far mtu 4200 address 02:00:00:00:00:02 type veth"
                   " peer near mtu 4200 address 02:00:00:00:00:01; ip link set far up;"
                   "ip link set near up; ip neighbour add 198.18.0.2 lladdr 02:00:00:00:00:02"
                   " dev near; ip address add 198.18.0.1/24 dev near", shell=True, check=True)
    print(f"{'M frames/s, of bytes':20}", *[f"{frame:6}" for frame in FRAMES])
    for theirs, ours, options in [("memif:bench", "memif:bench", ""),
                                  ("af_packet:far", "af_packet:near",
                                   "--to-mac 02:00:00:00:00:01")]:
        rates = measure(theirs, ours, options)
        print(f"{ours.partition(':')[0]:20}", *[f"{rate / 1e6:6.2f}" for rate in rates], flush=True)


if __name__ == "__main__":
    main()
