# SPDX-License-Identifier: BSD-3-Clause
"""How soon a lab is up, what it costs, and the shares that tenants get of a busy port.

'./dev bench lab' runs this in a network namespace of its own.
"""

import contextlib
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Iterator

from bench_programs import UROCE, Row, bandwidth, on_uroce, output, report

PAIRS = 7


@contextlib.contextmanager
def lab(hosts: int) -> Iterator[float]:
    """Gives the seconds from the command's start until a program has run on the last host."""
    began = time.monotonic()
    output(UROCE, "lab", "up", "--hosts", str(hosts))
    try:
        output(*on_host(hosts), "true")
        yield time.monotonic() - began
    finally:
        output(UROCE, "lab", "down")


def on_host(number: int) -> list[str]:
    return [UROCE, "lab", "exec", f"h{number}", "--"]


def lab_running_ns() -> int:
    """The head's /proc has all of the lab's processes. The one that asks is left out."""
    text = output(UROCE, "lab", "exec", "head", "--", "sh", "-c",
                  "for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || cat $p/task/*/schedstat; done")
    return sum(int(line.split()[0]) for line in text.splitlines())


def report_start_and_idle() -> None:
    times = []
    for _ in range(PAIRS):
        with lab(16) as seconds:
            times.append(seconds)
    print(f"16 hosts are up in {statistics.median(times):.2f} s", flush=True)
    with lab(16):
        time.sleep(2)
        before = lab_running_ns()
        time.sleep(10)
        print(f"idle, they take {(lab_running_ns() - before) / 10e9:.2%} of a core", flush=True)


def between_hosts() -> float:
    command = "ib_write_bw -n 10000 -N --report_gbits -F".split()
    with subprocess.Popen([*on_host(1), *command], stdout=subprocess.DEVNULL):
        while ":18515 " not in output(*on_host(1), "ss", "-ltn"):
            time.sleep(0.01)
        return float(re.findall(r"^ \d+ .*", output(*on_host(2), *command, "h1"), re.M)[-1]
                     .split()[3])


def tenant_rates(port_options: list[str], tenants: list[tuple[str, int]]) -> list[float]:
    """Each tenant, with its options and its number of QPs, WRITEs to a program of the port's."""
    socket = os.environ["UROCE_SOCKET"] + ".shared"
    with contextlib.ExitStack() as stack:
        def start(tenant: str, *command: str) -> None:
            process = stack.enter_context(subprocess.Popen(
                ["env", f"UROCE_SOCKET={socket}{tenant}", *command],
                stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)

        uroce = ["env", f"UROCE_SOCKET={socket}", UROCE]
        start("", UROCE, "serve", "--ip", "192.0.2.1/24", *port_options)
        while not Path(socket).exists():
            time.sleep(0.01)
        for number, (options, qps) in enumerate(tenants, 1):
            output(*uroce, "tenant", "add", f"t{number}", "--ip", f"192.0.2.1{number}",
                   *options.split())
            command = [*on_uroce("daemon"), *f"ib_write_bw -F -D 100 -u 20 -q {qps}".split(),
                       *f"-t {1 if qps > 1 else 512} -p {18600 + number}".split()]
            start("", *command)
            while f":{18600 + number} " not in output("ss", "-ltn"):
                time.sleep(0.01)
            start(f".t{number}", *command, "127.0.0.1")

        def rates(seconds: str) -> list[float]:
            found = json.loads(output(*uroce, "stat", "--json", "--no-qps", "--interval", seconds))
            return [tenant["tx_gbps"] for tenant in found["tenants"]]

        for _ in range(60):
            if all(rates("0.5")):
                return rates("5")
    raise SystemExit("a tenant sends nothing")


def main() -> None:
    subprocess.run("ip link set lo up; ip link add d0 up type veth peer d1; ip link set d1 up;"
                   "ip address add 192.0.2.1/24 dev d0", shell=True, check=True)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["UROCE_SOCKET"] = f"{directory}/socket"
        os.environ.pop("UROCE_ENGINE", None)
        report_start_and_idle()
        with lab(2):
            report(Row("ib_write_bw between two hosts", "Gb/s", between_hosts, "local port",
                       bandwidth("ib_write_bw"), 0.8), PAIRS)
        rates = tenant_rates(["--qos-class", "0,gbps=3.5"],
                             [("--weight 1", 1000), ("--weight 2", 1), ("--weight 4", 1)])
        print("weights 1, 2 and 4, the first with 1,000 QPs, in a class of 3.5 Gb/s:",
              ", ".join(f"{rate:.3f}" for rate in rates), "Gb/s", flush=True)
        print(f"a limit of 2 Gb/s: {tenant_rates([], [('--gbps 2', 1)])[0]:.3f} Gb/s")


if __name__ == "__main__":
    main()
