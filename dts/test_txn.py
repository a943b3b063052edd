# SPDX-License-Identifier: BSD-3-Clause
"""'uroce txn', as a user runs it; and that its checks can fail."""

import functools
import json
import os
import signal
import socket
import sqlite3
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import BENCH, BUILD, TIMEOUT, ROOT, UROCE, output, run, started, wait_until, with_bug

pytestmark = pytest.mark.slow
SMALL = "--seconds 0.1 --scale 0.01"


def txn(options, program=UROCE, status=0, **more):
    done = run(program, "txn", "--json", *f"{SMALL} {options}".split(), **more)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout) if done.stdout else done.stderr


@functools.cache
def check_history(*paths):
    return run(sys.executable, ROOT / "devtools/check_history.py", *paths).stdout


def has_cycle(*arguments):
    return check_history(*arguments).startswith("a cycle")


def start_client(sandbox, options, program=UROCE):
    return sandbox.stack.enter_context(started(
        program, "txn", "--only", "run", "--json", *options.split(), env=sandbox.env))


@pytest.mark.alone
def test_the_comparison_and_its_plot(tmp_path):
    result = txn(f"--compare --rounds 1 --nodes 2 --replicas 2 --plot {tmp_path}/a.svg")
    assert result["consistent"] is True and len(result["rows"]) == 6 * 2 * 7
    for row in result["rows"]:
        assert row["consistent"] is True and row["ktps"] > 0 and 0 <= row["abort_rate"] < 1
        assert 0 < row["p50_us"] <= row["p99_us"] and row["doorbells_per_commit"] > 0
    assert len(ElementTree.parse(tmp_path / "a.svg").findall(".//{*}rect")) == 1 + 2 * 6 * 2 * 7


@pytest.mark.parametrize("options", [
    "", "--workload tpcc --warehouses 3 --nodes 3 --replicas 3 --threads 2 --protocol mixed",
    "--workload scan --contention high --threads 3 --nodes 4 --loss 2% --protocol mixed",
    "--protocol ford --plain-atomics --contention high --inflight 32 --rounds 2 --seed 7",
    "--workload tpcc --warehouses 2 --nodes 2 --replicas 2 --threads 2 --protocol aura",
    "--workload tpcc --contention high --threads 2 --protocol crest --plain-atomics --loss 1%",
    "--workload tatp --contention high --nodes 3 --threads 2 --protocol snapshot"])
def test_a_run(options):
    result = txn(options)
    assert result["consistent"] is True and result["commits"] > 0


def test_a_new_order_that_meets_a_conflict_is_run_again(tmp_path):
    txn(f"--workload tpcc --contention high --protocol fasst --seconds 1 --history {tmp_path}/h")
    commits = (tmp_path / "h").read_text().splitlines()
    # Only New-Order writes the stock, and it is 45% of the inputs.
    assert sum("w:9:" in commit for commit in commits) / len(commits) > 0.38


def test_a_delay_is_added_each_way():
    # The link's delay sets a floor on any machine: a READ, and then a WRITE or a validation.
    assert txn("--delay 300 --workload tpcc --warehouses 1 --inflight 1")["p50_us"] >= 1200


def race(sandbox, tmp_path, where, workload, program=UROCE, protocol="mixed",
         is_enough=lambda histories: True):
    """Three client processes, on links that lose packets. Returns their histories."""
    if where == "embedded":
        ports = [f"--port memif:txn{os.getpid()}.{number}" for number in range(6)]
        sandbox.stack.enter_context(started(UROCE, "switch", "--loss", "1%",
                                            *" ".join(ports).split())).stderr.readline()
        node, *sites = [f"{port} --ip 198.18.0.{number}" for number, port in enumerate(ports, 1)]
        sites = [f"{site} --connect 198.18.0.1" for site in sites]
    else:
        sandbox.stack.enter_context(started(
            UROCE, "run", "--loss", "1%", "--", "sh", "-c", "echo; exec sleep 600",
            env=sandbox.env)).stdout.readline()
        node, sites = "", ["--connect 127.0.0.1"] * 5
    sandbox.start(f"txn serve --nodes 2 --lease 60 {node}")
    options = f"--nodes 2 --replicas 2 --workload {workload} --contention high"
    options += f" --protocol {protocol}"
    txn(f"{options} {sites[3]} --only load --orders 99999", env=sandbox.env)

    def run_clients(paths):
        clients = [start_client(sandbox,
                                f"{options} {site} --seconds 2 --inflight 4 --seed {path.name}"
                                f" --history {path}" + " --plain-atomics" * (path == paths[0]),
                                program) for site, path in zip(sites, paths)]
        results = [json.loads(client.communicate(timeout=TIMEOUT)[0]) for client in clients]
        lines = [len(path.read_text().splitlines()) for path in paths]
        commits = [result["commits"] for result in results]
        # In aura a commit is logged by the process that has run it.
        assert sum(lines) == sum(commits) if protocol == "aura" else lines == commits
        return commits

    # A lock whose holder waits for a QP's timeout can keep a client out for a whole run. And a
    # slow machine may need several runs to meet an anomaly.
    histories, have_raced = [], False
    for first in range(0, 30, 3):
        histories += [tmp_path / str(first + number) for number in range(3)]
        have_raced |= min(run_clients(histories[first:])) > 0
        if have_raced and is_enough(histories):
            break
    assert have_raced
    if program == UROCE:
        assert txn(f"{options} {sites[4]} --only check", env=sandbox.env)["consistent"] is True
    return histories


@pytest.mark.parametrize("workload", ["smallbank", "tpcc", "scan"])
@pytest.mark.parametrize("where", ["embedded", "daemon"])
@pytest.mark.alone
def test_histories_of_several_processes_have_no_cycle(sandbox, tmp_path, where, workload):
    assert check_history(*race(sandbox, tmp_path, where, workload)) == "no cycle\n"


@pytest.mark.parametrize("protocol, workload, where", [
    ("motor", "scan", "embedded"), ("motor", "tpcc", "daemon"), ("snapshot", "scan", "embedded"),
    ("crest", "scan", "daemon"), ("crest", "tpcc", "embedded"), ("aura", "scan", "embedded"),
    ("aura", "tpcc", "daemon")])
@pytest.mark.alone
def test_nor_have_those_of_the_newer_protocols(sandbox, tmp_path, protocol, workload, where):
    histories = race(sandbox, tmp_path, where, workload, protocol=protocol,
                     is_enough=lambda paths: protocol != "snapshot" or has_cycle(*paths))
    if protocol == "snapshot":
        assert check_history("--snapshot", *histories) == "no cycle\n"
    assert check_history(*histories).startswith("a cycle" if protocol == "snapshot" else "no cycle")


@pytest.mark.parametrize("protocol, path, right, wrong", [
    ("mixed", "phases.c", "if (op->word != op->entry->word)", "if (0)"),
    ("motor", "motor.c", "!(word & TXN_LOCKED) || is_new_lock", "1"),
    ("snapshot", "motor.c", "entry->is_locked &&", "0 &&"),
    ("crest", "crest.c", "next->word = txn_next_word(entry);", "next->word = entry->word;"),
    ("aura", "lock_table.c", "UROCE_MAX(grant->mode, mode)", "UROCE_MIN(grant->mode, mode)")])
@pytest.mark.alone
def test_with_a_planted_fault_they_have(sandbox, tmp_path, protocol, path, right, wrong):
    program = with_bug(BENCH, f"lib/txn/{path}", right, wrong, tmp_path)
    workload = "smallbank" if protocol in ("motor", "crest") else "scan"
    isolation = ["--snapshot"] * (protocol == "snapshot")
    histories = race(sandbox, tmp_path, "embedded", workload, program, protocol,
                     lambda paths: has_cycle(*isolation, *paths))
    assert has_cycle(*isolation, *histories)


@pytest.mark.parametrize("lines, is_allowed", [
    ("w:0:1:1 r:0:2:1\nw:0:2:1 r:0:1:1", True), ("w:0:1:1\nw:0:1:1", False),
    ("w:0:1:1 w:1:1:1\nr:0:1:2 r:1:1:1", False),
    ("w:0:1:1\nw:0:2:1\nr:0:1:2 r:0:2:1\nr:0:1:1 r:0:2:2", False)])
def test_snapshots_allow_write_skew_and_no_other_cycle(tmp_path, lines, is_allowed):
    (tmp_path / "history").write_text(lines)
    assert (check_history("--snapshot", tmp_path / "history") == "no cycle\n") == is_allowed


@pytest.mark.parametrize("lines, is_cycle", [
    ("w:0:1:1 r:0:2:1\nw:0:2:1 r:0:1:1", True), ("w:0:1:1 r:0:2:1\nw:0:2:1 r:0:1:2", False),
    ("w:0:1:1\nw:0:1:1", True), ("w:0:1:1 w:1:1:1\nr:0:1:2 r:1:1:1", True)])
def test_the_history_check(tmp_path, lines, is_cycle):
    (tmp_path / "history").write_text(lines)
    assert check_history(tmp_path / "history").startswith("a cycle" if is_cycle else "no cycle")


@pytest.fixture(scope="module")
def forgetful_uroce(tmp_path_factory):
    """Now and then a record keeps its old value."""
    return with_bug(BENCH, "lib/txn/table.c", "store(cells[i]->value,",
                    "if (action != WRITE || txn->id % 64 != 0) store(cells[i]->value,",
                    tmp_path_factory.mktemp("forgetful"))


@pytest.mark.parametrize("workload", ["smallbank", "tpcc", "scan", "tatp", "analytics", "hotspot"])
def test_each_workload_notices_a_lost_write(forgetful_uroce, workload):
    # On a busy machine, a short run may end before its first lost write.
    for seconds in 0.1, 1, 5:
        done = run(forgetful_uroce, "txn", "--json", *SMALL.split(), "--workload", workload,
                   "--seconds", seconds)
        if done.returncode != 0:
            break
    assert done.returncode == 1 and json.loads(done.stdout)["consistent"] is False, done.stderr


def start_busy_client(sandbox, options, tmp_path):
    history = tmp_path / "history"
    history.write_text("")
    client = start_client(sandbox, f"{options} --seconds 100 --history {history}")
    wait_until(lambda: history.stat().st_size > 0)
    return client


@pytest.mark.engine("")
@pytest.mark.parametrize("engine", ["program", "daemon"])
def test_killed_and_stopped_clients_are_recovered(sandbox, tmp_path, engine):
    sandbox.env["UROCE_ENGINE"] = engine
    nodes = sandbox.start("txn serve --nodes 3 --lease 2 --store none --json")
    options = "--connect 127.0.0.1 --nodes 3 --replicas 2 --workload tpcc --warehouses 3"
    txn(f"{options} --only load --orders 99999", env=sandbox.env)
    start_busy_client(sandbox, f"{options} --protocol mixed", tmp_path).kill()
    sleeper = start_busy_client(sandbox, f"{options} --protocol ford", tmp_path)
    sleeper.send_signal(signal.SIGSTOP)
    assert txn(f"{options} --only check", env=sandbox.env)["consistent"] is True
    sleeper.send_signal(signal.SIGCONT)
    assert sleeper.wait(TIMEOUT) == 1 and b"shut this worker out" in sleeper.stderr.read()
    assert txn(f"{options} --only check", env=sandbox.env)["consistent"] is True
    counters = sandbox.stop(nodes)["nodes"]
    assert [node["recoveries"] for node in counters] == [2] * 3
    # Only in the daemon are the device's atomics not the CPU's, so that a node must go through it.
    assert [node["loopback_ops"] > 0 for node in counters] == [engine == "daemon"] * 3
    assert sum(node["freed_locks"] for node in counters) > 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def etcd(tmp_path):
    port = free_port()
    url, peers = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    with started("etcd", "--data-dir", tmp_path / "etcd", "--listen-client-urls", url,
                 "--advertise-client-urls", url, "--listen-peer-urls", peers,
                 "--initial-advertise-peer-urls", peers, "--initial-cluster", f"default={peers}",
                 "--election-timeout", "500") as server:
        while b"serving insecure client requests" not in server.stderr.readline():
            assert server.poll() is None
        server.url = url
        yield server


@pytest.mark.parametrize("options", [
    "--nodes 3 --spares 1 --protocol mixed --workload tpcc --warehouses 3 --threads 2",
    "--replicas 3 --protocol motor --workload analytics", "--protocol crest --contention high",
    "--nodes 3 --protocol aura --workload tatp --threads 2 --loss 0.5%"])
def test_a_killed_node_loses_no_commit(options):
    result = txn(f"--kill-node-after 0.2 --seconds 2.5 {options}")
    assert result["lost_commits"] == 0 and result["failover_ms"] > 0


def test_the_ledger_notices_a_backup_that_was_not_written(tmp_path):
    """The log must leave it out too, or recovery would write each terminal's last row again."""
    is_logged = "node_of(txn, entry, rank) == node"
    program = with_bug(BENCH, "lib/txn/phases.c", "add_write(txn, entry, rank, true);",
                       "if (entry->array < 2) add_write(txn, entry, rank, true);", tmp_path,
                       (is_logged, f"{is_logged} && (rank == 0 || entry->array < 2)"))
    assert txn("--kill-node-after 0.5 --seconds 2.5", program, status=1)["lost_commits"] > 0


def test_failover_through_etcd(etcd):
    dead = f"http://127.0.0.1:{free_port()}"
    result = txn(f"--kill-node-after 0.2 --seconds 2.5 --spares 1 --store {dead},{etcd.url}/")
    assert result["lost_commits"] == 0 and result["failover_ms"] > 0
    assert f"cannot reach etcd at {dead}" in txn(f"--replicas 2 --store {dead}", status=1)


def start_node(sandbox, number, options=""):
    return sandbox.start(f"txn serve --service {11420 + number} --lease 2 --json {options}")


@pytest.mark.alone
def test_node_processes_are_killed_and_stopped_under_a_client(sandbox, tmp_path):
    nodes = [start_node(sandbox, number) for number in range(3)]
    options = "--connect 127.0.0.1 --nodes 3 --replicas 2 --protocol mixed"
    txn(f"{options} --only load", env=sandbox.env)
    client = start_busy_client(sandbox, options, tmp_path)

    def await_configuration(number):
        database = sqlite3.connect(next(Path(sandbox.env["UROCE_SOCKET"]).parent.glob("*txn.db")))
        query = "SELECT * FROM configurations WHERE number >= ?"
        wait_until(lambda: database.execute(query, [number]).fetchall())
        size = (tmp_path / "history").stat().st_size
        wait_until(lambda: (tmp_path / "history").stat().st_size > size + 100000)

    # Each replacement takes three configurations: without the node, filling it, and with it.
    nodes[0].kill()
    nodes[0].wait()
    nodes[0] = start_node(sandbox, 0)
    await_configuration(4)
    nodes[1].send_signal(signal.SIGSTOP)
    await_configuration(5)
    nodes[1].send_signal(signal.SIGCONT)
    await_configuration(7)
    assert client.poll() is None
    client.kill()
    assert txn(f"{options} --only check", env=sandbox.env)["consistent"] is True


@pytest.mark.parametrize("loses, words", [("etcd", "cannot reach etcd"), ("copies", "no copy")])
def test_what_stops_a_failover_is_named(sandbox, tmp_path, etcd, loses, words):
    nodes = [start_node(sandbox, number, f"--store {etcd.url}") for number in range(3)]
    options = "--connect 127.0.0.1 --nodes 3 --replicas 2"
    txn(f"{options} --only load", env=sandbox.env)
    client = start_busy_client(sandbox, options, tmp_path)
    for process in (etcd if loses == "etcd" else nodes[1]), nodes[0]:
        process.kill()
    assert client.wait(TIMEOUT) == 1 and words in client.stderr.read().decode()


def test_what_is_missing_or_lost_is_named(sandbox, tmp_path):
    def failure(options):
        return txn(f"--connect 127.0.0.1 {options}", status=1, env=sandbox.env)

    assert "no server listens" in failure("")
    node = sandbox.start("txn serve --memory 16m")
    assert "no tables yet" in failure("--only run")
    assert "node 0 has 16" in failure("--workload tpcc")
    assert "--orders" in failure("--workload tpcc --warehouses 1 --orders 1 --seconds 100")
    assert "another --workload" in failure("--only check")
    txn("--connect 127.0.0.1 --only load", env=sandbox.env)
    assert "in the format for hybrid" in failure("--only run --protocol motor")
    client = start_busy_client(sandbox, "--connect 127.0.0.1 --threads 2", tmp_path)
    assert "still has 2 workers" in failure("")
    node.kill()
    assert client.wait(TIMEOUT) == 1 and b"node is lost" in client.stderr.read()


@pytest.mark.parametrize("arguments, words", [
    ("--protocol occ", "farm, ford"), ("--workload ycsb", "tpcc"), ("--replicas 4", "to 3"),
    ("--replicas 2 --nodes 1", "fewer"), ("--only run", "--connect"), ("run", "unexpected"),
    ("--compare --protocol ford", "neither"), ("--compare --history h", "one run"),
    ("--kill-node-after 1 --replicas 1", "2 or 3"), ("--connect ::1 --lease 2", "own nodes"),
    ("--kill-node-after 3 --seconds 2", "end before"), ("--kill-node-after 1 --compare", "one run"),
    ("serve --store 127.0.0.1:2379", "http://"), ("--connect ::1 --delay 5", "--port"),
    ("serve --loss 1%", "--port"), ("--scale 2", "0.01")])
def test_wrong_usage(arguments, words):
    done = run(UROCE, "txn", *arguments.split())
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize("name, words", [("mcs_lock", "counted to 3000"),
                                         ("write_ring", "20000 of 20000")])
def test_the_examples(name, words):
    assert words in output(BUILD / "apps" / name)
