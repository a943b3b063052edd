# SPDX-License-Identifier: BSD-3-Clause
"""Two daemons behind a faulty switch, under a flood, while programs come, go and are killed.

UROCE_SOAK_SECONDS sets how long. Memory is judged only in a run of ten minutes or more.
"""

import collections
import itertools
import json
import os
import random
import re
import time
from pathlib import Path

import pytest

from support import wait_until

SECONDS = int(os.environ.get("UROCE_SOAK_SECONDS", 10))
LONG_RUN = 600
LEEWAY_KB = 1024
ADDRESSES = "198.51.100.1", "198.51.100.2"


def mappings(process):
    return set(Path(f"/proc/{process.pid}/maps").read_text().splitlines())


def footprint(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return (int(re.search(r"VmRSS:\s+(\d+)", status)[1]),
            len(os.listdir(f"/proc/{process.pid}/fd")), len(mappings(process)))


class Soak:
    def __init__(self, host):
        self.host, self.random = host, random.Random(1)
        self.ports = itertools.cycle(range(20000, 30000))
        self.sockets = [{"UROCE_SOCKET": str(host.home / name)} for name in "ab"]
        switch = host.start("uroce switch --port memif:a --port memif:b --port memif:c --loss 0.2%"
                            " --reorder 0.2% --duplicate 0.2% --corrupt 0.2%")
        assert b"forwarding" in switch.stderr.readline()
        self.daemons = [host.serve(f"--port memif:{name} --ip {address}/24", **socket)
                        for name, address, socket in zip("ab", ADDRESSES, self.sockets)]
        self.store = host.start("uroce kv serve", **self.sockets[0])
        assert b"on port" in self.store.stderr.readline()
        self.sink = host.start("uroce pktgen sink --from 198.51.100.3 --qps 8 --json",
                               **self.sockets[0])
        aim = self.sink.stderr.readline().decode().partition("ready for:")[2]
        self.flood = host.start(f"uroce pktgen --port memif:c --ip 198.51.100.3/24 {aim} --pps 2000"
                                f" --size 64,5000 --defect all --defect-rate 50% --seconds 86400")

    def start_pair(self, scenario):
        port, side = next(self.ports), self.random.randrange(2)
        server = self.host.start(f"uroce run -- exchange {port}", **self.sockets[side])
        self.host.wait_for_listener(server)
        return [self.host.start(f"uroce run -- exchange {port} {ADDRESSES[side]} {scenario}",
                                **self.sockets[1 - side]), server]

    def exchange(self):
        scenarios = self.random.choices(["lengths 2", "lengths 7", "rnr 1", "reject"],
                                        [8, 8, 1, 1], k=3)
        for process in sum(map(self.start_pair, scenarios), []):
            assert "verified" in self.host.finish(process)

    def kill(self):
        pair = self.start_pair("lengths 1000000")
        time.sleep(self.random.uniform(0, 0.2))
        for process in self.random.sample(pair, 2):
            process.kill()
            assert b"bytes[" not in process.communicate()[1]  # a comparison that failed

    def records(self):
        mode = self.random.choice(["rpc", "read"])
        assert json.loads(self.host.run(
            f"uroce kv bench --connect {ADDRESSES[0]} --mode {mode} --workload a --keys 2000"
            " --seconds 0.3 --json", **self.sockets[1]))["verified"]

    def watch(self):
        self.host.run("uroce capture --seconds 0.1 /dev/null", **self.sockets[0])
        self.host.run("uroce stat --prometheus", **self.sockets[1])

    def stat(self, side):
        return self.host.stat(f"--pid {self.daemons[side].pid}")


@pytest.mark.slow
def test_soak(host):
    soak = Soak(host)
    jobs = itertools.cycle([soak.exchange, soak.kill, soak.records, soak.exchange, soak.watch])
    done, samples, start = collections.Counter(), [], time.monotonic()
    first_mappings = [*map(mappings, soak.daemons)]
    while time.monotonic() < start + SECONDS or len(done) < 4:
        with host.forgetting():
            (job := next(jobs))()
        done[job.__name__] += 1
        samples.append([*map(footprint, [*soak.daemons, soak.store])])

    assert soak.flood.poll() is None
    soak.sink.terminate()
    assert json.loads(host.finish(soak.sink))["verified"]
    wait_until(lambda: soak.stat(1)["qps"] == [])
    counters = soak.stat(1)["port"]["counters"]
    assert all(counters[name] for name in ["retransmits", "duplicate_request", "rx_read_requests",
                                           "rx_icrc_encapsulated", "rx_atomic_requests"])
    print(dict(done), {name: value for name, value in counters.items() if value})
    for daemon, first in zip(soak.daemons, first_mappings):
        print("New mappings:", *sorted(mappings(daemon) - first), sep="\n  ")
    third = len(samples) // 3
    for place, name in enumerate(["daemon a", "daemon b", "store"]):
        # What is in use comes and goes, so it is the lows that a leak would raise.
        lows = [[min(figures) for figures in zip(*[sample[place] for sample in part])]
                for part in (samples[:third], samples[third:-third], samples[-third:])]
        print(name, "KB resident, descriptors and mappings, in each third:", lows)
        if SECONDS >= LONG_RUN:
            assert lows[2][0] <= lows[1][0] + LEEWAY_KB
            assert lows[2][1] <= lows[1][1] and lows[2][2] <= lows[1][2]
