# SPDX-License-Identifier: BSD-3-Clause
"""Two daemons behind a faulty switch, under a flood, while programs come, go and are killed.

UROCE_SOAK_SECONDS sets how long. Even a short or slow run has enough rounds to show a leak.
"""

import itertools
import json
import os
import random
import re
import time
from pathlib import Path

import pytest

from support import TIMEOUT, wait_until

SECONDS = int(os.environ.get("UROCE_SOAK_SECONDS", 10))
LONG_RUN = 600
LEAST_ROUNDS = 3
LEEWAY_KB = 1024
# A leak adds one in each round at least. The allocator may add or split a mapping or two for good.
LEEWAY = {"KB of private memory": LEEWAY_KB, "descriptors": 0, "mappings": LEAST_ROUNDS - 1}
SCENARIOS = "lengths 2", "lengths 7", "rnr 1", "reject"
ADDRESSES = "198.51.100.1", "198.51.100.2"


def mappings(process):
    return set(Path(f"/proc/{process.pid}/maps").read_text().splitlines())


def kilobytes(process, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def footprint(process):
    """The figures of LEEWAY. Memory counts once it is allocated: pools touch theirs slowly."""
    return (kilobytes(process, "VmData"), len(os.listdir(f"/proc/{process.pid}/fd")),
            len(mappings(process)))


class Soak:
    def __init__(self, host):
        self.host, self.random = host, random.Random(1)
        self.ports = itertools.cycle(range(20000, 30000))
        self.sockets = [{"UROCE_SOCKET": str(host.home / name)} for name in "ab"]
        switch = host.start("uroce switch --port memif:a --port memif:b --port memif:c --loss 0.2%"
                            " --reorder 0.2% --duplicate 0.2% --corrupt 0.2%")
        assert b"forwarding" in switch.stderr.readline()
        # The C library maps an arena whenever a thread first allocates, which may be in any round.
        self.daemons = [host.serve(f"--port memif:{name} --ip {address}/24", **socket,
                                   MALLOC_ARENA_MAX="1")
                        for name, address, socket in zip("ab", ADDRESSES, self.sockets)]
        self.store = host.start("uroce kv serve", **self.sockets[0])
        assert b"on port" in self.store.stderr.readline()
        self.processes = dict(zip(["daemon a", "daemon b", "store"], [*self.daemons, self.store]))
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

    def exchange(self, scenarios=None):
        scenarios = scenarios or self.random.choices(SCENARIOS, [8, 8, 1, 1], k=3)
        for process in sum(map(self.start_pair, scenarios), []):
            assert "verified" in self.host.finish(process)

    def kill(self):
        pair = self.start_pair("lengths 1000000")
        time.sleep(self.random.uniform(0, 0.2))
        for process in self.random.sample(pair, 2):
            process.kill()
            assert b"bytes[" not in process.communicate()[1]  # a comparison that failed

    def use_store(self, mode=None):
        mode = mode or self.random.choice(["rpc", "read"])
        assert json.loads(self.host.run(
            f"uroce kv bench --connect {ADDRESSES[0]} --mode {mode} --workload a --keys 2000"
            " --seconds 0.3 --json", **self.sockets[1]))["verified"]

    def watch(self):
        self.host.run("uroce capture --seconds 0.1 /dev/null", **self.sockets[0])
        self.host.run("uroce stat --prometheus", **self.sockets[1])

    def stat(self, side):
        return self.host.stat(f"--pid {self.daemons[side].pid}")

    def footprints(self):
        return {(name, what): figure for name, process in self.processes.items()
                for what, figure in zip(LEEWAY, footprint(process))}

    def warm_up(self):
        """Does each job once, since some memory is made on first use. Returns the footprints."""
        with self.host.scope():
            self.exchange(SCENARIOS)
            self.use_store("rpc")
            self.use_store("read")
            self.kill()
            self.watch()
        wait_until(lambda: self.stat(1)["qps"] == [])
        # What the last programs held may still be going, so the lowest figures are kept.
        samples = []
        for _ in range(30):
            samples.append(self.footprints())
            time.sleep(0.01)
        return {key: min(sample[key] for sample in samples) for key in samples[0]}

    def growth(self, before):
        return {key: (before[key], figure) for key, figure in self.footprints().items()
                if figure > before[key] + LEEWAY[key[1]]}

    def leaks(self, before, patience):
        """Resources are freed a little after their use, so this waits. Only a leak stays."""
        give_up = time.monotonic() + patience
        while (growth := self.growth(before)) and time.monotonic() < give_up:
            time.sleep(0.01)
        return growth


@pytest.mark.slow
def test_soak(host):
    soak = Soak(host)
    jobs = [soak.exchange, soak.kill, soak.use_store, soak.exchange, soak.watch]
    before = soak.warm_up()
    # On a busy machine a daemon may start a spare thread, whose stack the C library then keeps.
    # That happens once, while a leak grows again from wherever it has got to.
    for patience in 5, TIMEOUT:
        rounds, resident, start = 0, [], time.monotonic()
        first_mappings = [*map(mappings, soak.daemons)]
        while time.monotonic() < start + SECONDS or rounds < LEAST_ROUNDS:
            for job in jobs:
                with host.scope():
                    job()
                resident.append([kilobytes(each, "VmRSS") for each in soak.processes.values()])
            rounds += 1

        leaks = soak.leaks(before, patience)
        print(rounds, "rounds took the footprints from", before, "to", soak.footprints())
        for daemon, first in zip(soak.daemons, first_mappings):
            print("New mappings:", *sorted(mappings(daemon) - first), sep="\n  ")
        if not leaks:
            break
        # No thread explains a descriptor, so those keep their first figure.
        before |= {key: now for key, (_, now) in leaks.items() if key[1] != "descriptors"}
    assert not leaks
    # The check must notice what one live program holds, or it would miss that much of a leak.
    with host.scope():
        assert b"on port" in host.start("uroce kv serve", **soak.sockets[1]).stderr.readline()
        assert ("daemon b", "descriptors") in soak.growth(before)

    assert soak.flood.poll() is None
    soak.sink.terminate()
    assert json.loads(host.finish(soak.sink))["verified"]
    wait_until(lambda: soak.stat(1)["qps"] == [])
    counters = soak.stat(1)["port"]["counters"]
    assert all(counters[name] for name in ["retransmits", "duplicate_request", "rx_read_requests",
                                           "rx_icrc_encapsulated", "rx_atomic_requests"])
    print({name: value for name, value in counters.items() if value})
    # In a long run the pools have long been touched, so shared pages must be flat too.
    third = len(resident) // 3
    for name, figures in zip(soak.processes, zip(*resident)):
        lows = min(figures[third:-third]), min(figures[-third:])
        print(name, "KB resident at least, in the last two thirds:", lows)
        assert SECONDS < LONG_RUN or lows[1] <= lows[0] + LEEWAY_KB
