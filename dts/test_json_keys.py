# SPDX-License-Identifier: BSD-3-Clause
"""Scripts depend on the keys that --json prints, so no key may go or change its type.

json_keys.txt has a line for each: the test's name for the report, the path to the key, and the
type. With UROCE_RECORD_KEYS=1 these tests add the lines that it lacks. They never remove one.
"""

import json
import os
import re

import pytest

import roce
from support import TIMEOUT, ROOT, UROCE, output, run, started

RECORD = ROOT / "dts/json_keys.txt"
TYPES = {dict: "object", list: "array", str: "string", int: "integer", float: "real",
         bool: "boolean", type(None): "null"}
BRIEFLY = "--pairs 1 --seconds 0.01"
KV = "--keys 2000 --seconds 0.02"
TXN = "--seconds 0.1 --scale 0.01"

# The reports that take one command and nothing else.
REPORTS = {
    "bench targets": f"bench --only median {BRIEFLY}",
    "bench cycles": "bench cycles --only fetch --pairs 1 --iters 100",
    "bench chains": f"bench chains {BRIEFLY}",
    "bench sizes": f"bench sizes {BRIEFLY}",
    "bench latencies": f"bench latencies {BRIEFLY}",
    "demo": "demo --seconds 0.02",
    "doctor": "doctor --port af_packet:absent0",
    "kv bench": f"kv bench {KV}",
    "kv bench --sweep": f"kv bench --sweep {KV}",
    "perf": "perf write --iters 100",
    "perf --lat": "perf send --lat --iters 100",
    "pktgen": "pktgen --ip 192.0.2.2 --to 192.0.2.1 --pcap a.pcap --defect all --count 500",
    "sim incast": "sim incast --ms 1",
    "sim join": "sim join --ms 2",
    "sim misplaced": "sim misplaced --ms 1",
    "sim outrun": "sim outrun --ms 1",
    "sim loss": "sim loss --ms 1",
    "sim victim": "sim victim --ms 1",
    "sim mix": "sim mix --ms 1 --hosts 4",
    "sim allreduce": "sim allreduce --size 64k",
    "sim compare": "sim compare --ms 1 --hosts 4 --size 64k",
    "sim settings": "sim settings",
    "txn": f"txn {TXN}",
    "txn --kill-node-after": f"txn {TXN} --kill-node-after 0.1 --seconds 2",
    "txn --compare": f"txn --compare --workload smallbank --contention low --rounds 1 {TXN}",
}
SLOW = {"txn --kill-node-after", "bench chains", "bench sizes", "bench latencies"}


def keys(value, path=""):
    """Each path in a JSON value, with the type that is found there."""
    if path:
        yield path, TYPES[type(value)]
    if isinstance(value, dict):
        for key, member in value.items():
            yield from keys(member, f"{path}.{key}")
    elif isinstance(value, list):
        for element in value:
            yield from keys(element, f"{path}[]")


def breaks(promised, found):
    """A key that was recorded as null promises only to be there. A figure may be null."""
    paths = {path for path, _ in found}
    for path, kind in sorted(promised):
        # On one CPU, or on a busy machine, the distance between the cores cannot be measured.
        if "states[]" in path and not any("states[]" in other for other in paths):
            continue
        if path not in paths:
            yield f"{path} has gone"
        elif (kind != "null" and (path, kind) not in found
              and not (kind == "real" and {k for p, k in found if p == path} == {"null"})):
            yield f"{path} is no longer of type {kind}"


def recorded():
    return {tuple(line.split(" | ")) for line in RECORD.read_text().splitlines()}


def check(name, report):
    found, lines = set(keys(report)), recorded()
    promised = {(path, kind) for report_name, path, kind in lines if report_name == name}
    assert [*breaks(promised, found)] == []
    if os.environ.get("UROCE_RECORD_KEYS"):
        lines |= {(name, *key) for key in found}
        RECORD.write_text("".join(" | ".join(line) + "\n" for line in sorted(lines)))
    else:
        new = {path for path, _ in found} - {path for path, _ in promised}
        assert not new, "new keys: UROCE_RECORD_KEYS=1 records them, and they are then promised"


def uroce(arguments, **options):
    done = run(UROCE, *arguments.split(), "--json", **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW))
                                  for name in REPORTS])
def test_a_report(name, tmp_path):
    check(name, uroce(REPORTS[name], cwd=tmp_path))


def test_the_store(sandbox):
    server = sandbox.start("kv serve --keys 100 --memory 1m --json")
    for name, words in [("kv put", "put k v"), ("kv get", "get k"),
                        ("kv get --hex", "get --hex 6b"), ("kv del", "del k")]:
        check(name, uroce(f"kv {words}", env=sandbox.env))
    check("kv serve", sandbox.stop(server))


def test_a_memory_node(sandbox):
    check("txn serve", sandbox.stop(sandbox.start("txn serve --json")))


def test_the_switch():
    with started(UROCE, "switch", "--json",
                 *[f"--port=memif:{side}{os.getpid()}" for side in "ab"]) as switch:
        switch.stderr.readline()
        switch.terminate()
        check("switch", json.loads(switch.communicate(timeout=TIMEOUT)[0]))


def test_a_sink_and_its_counters(sandbox):
    sandbox.start(f"serve --port memif:keys{os.getpid()} --ip 198.51.100.1/24")
    sink = sandbox.stack.enter_context(started(
        UROCE, *"pktgen sink --from 198.51.100.2 --transport rc --json".split(), env=sandbox.env))
    assert b"ready for" in sink.stderr.readline()
    check("stat", uroce("stat --interval 0.001", env=sandbox.env))
    check("stat --no-qps", uroce("stat --interval 0.001 --no-qps", env=sandbox.env))
    check("pktgen sink", sandbox.stop(sink))


def test_the_analyzer(tmp_path):
    """The capture has a flow with a loss, a rejected connection, and a damaged end."""
    request, reject = roce.cm(roce.CM_REQ, 7, 0), roce.cm(roce.CM_REJ, 9, 7, b"\0\0\0\x08", True)
    frames = [request, reject, roce.send(0), roce.send(2), roce.ack(1, 0x60), roce.send(1),
              roce.send(2), roce.ack(2)]
    (tmp_path / "a.pcap").write_bytes(roce.pcap(frames) + bytes(3))
    check("analyze", uroce("analyze a.pcap", cwd=tmp_path))
    output(UROCE, *"sim incast --senders 1 --ms 1 --pcap b.pcap".split(), cwd=tmp_path)
    check("analyze, with full packets", uroce("analyze b.pcap", cwd=tmp_path))


def test_every_command_that_takes_json_is_recorded():
    flags = (ROOT / "devtools/promised.txt").read_text()
    commands = re.findall(r"^uroce (.*) --json$", flags, re.M)
    assert len(commands) > 10
    assert [command for command in commands
            if not any(name.startswith(command) for name, _, _ in recorded())] == []


@pytest.mark.parametrize("report, words", [
    ({"rate": 0.5, "rows": [{"count": 1}], "more": 1}, None),
    ({"rate": None, "rows": [{"count": 1}]}, None),
    ({"rows": [{"count": 1}]}, ".rate has gone"),
    ({"rate": 1, "rows": [{"count": 1}]}, ".rate is no longer of type real"),
    ({"rate": 0.5, "rows": [{"total": 1}]}, ".rows[].count has gone"),
    ({"rate": 0.5, "rows": [{"count": "1"}]}, ".rows[].count is no longer of type integer"),
    ({"rate": 0.5, "rows": [{"count": None}]}, ".rows[].count is no longer of type integer"),
])
def test_the_check_notices_a_break(report, words):
    promised = set(keys({"rate": 1.5, "rows": [{"count": 2}]}))
    assert [*breaks(promised, set(keys(report)))] == ([words] if words else [])
