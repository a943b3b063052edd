# SPDX-License-Identifier: BSD-3-Clause
"""'uroce kv', as a user runs it."""

import json
import os
import random
import signal
import sys
from xml.etree import ElementTree

import pytest

from support import BUILD, TIMEOUT, ROOT, UROCE, output, run, started

SMALL = "--keys 2000 --seconds 0.05"


@pytest.mark.parametrize("on_host", [False, True])
def test_put_get_and_delete_with_nothing_set_up(sandbox, on_host):
    assert "no server listens" in sandbox.kv("get", "k", status=1)
    if on_host:
        sandbox.start("kv host --memory 8m")
    server = sandbox.start("kv serve --json" + " --host 127.0.0.1" * on_host)
    photo = random.randbytes(1 << 20)
    sandbox.kv("put", "greeting", "hello")
    sandbox.kv("put", "photo", input=photo)
    sandbox.kv("put", "--hex", "00ff", input=b"00 0a\n")
    for options in [["--transport", "rc"], ["--transport", "write"], []]:
        assert sandbox.kv("get", "photo", *options) == photo
    assert sandbox.kv("get", "--hex", "00FF") == b"000a\n"
    assert sandbox.kv("get", "greeting", "greeting") == b"hello\nhello\n"
    if on_host:
        assert "passive host" in sandbox.kv("get", "photo", "--mode", "read", status=1)
    else:
        assert sandbox.kv("get", "photo", "--mode", "read") == photo
    text, binary = json.loads(sandbox.kv("get", "greeting", "photo", "--json"))["items"]
    assert text["value"] == "hello" and bytes.fromhex(binary["value_hex"]) == photo

    version = text["version"]
    assert f"has version {version}" in sandbox.kv("put", "greeting", "x", "--if-version", "0",
                                                  status=1)
    assert "at most 1 MiB" in sandbox.kv("put", "greeting", input=photo + b"!", status=1)
    sandbox.kv("del", "greeting", "--if-version", str(version))
    assert "no key 'greeting'" in sandbox.kv("del", "greeting", status=1)
    assert "no key 'greeting'" in sandbox.kv("get", "photo", "greeting", status=1)
    assert sandbox.stop(server)["keys"] == 2


def test_a_full_store_says_so(sandbox):
    sandbox.start("kv serve --keys 1 --memory 4k")
    sandbox.kv("put", "a", "1")
    assert "its 1 keys" in sandbox.kv("put", "b", "2", status=1)
    assert "4 KiB" in sandbox.kv("put", "a", input=bytes(5000), status=1)
    assert sandbox.kv("get", "a") == b"1"
    sandbox.kv("put", "a", "--", "-5")
    assert sandbox.kv("get", "--", "a") == b"-5"


def test_keys_rotate_under_one_sided_readers(sandbox):
    server = sandbox.start("kv serve --rotate 4 --json")
    server.send_signal(signal.SIGHUP)
    sandbox.kv(*"bench --connect 127.0.0.1 --mode read --workload b --keys 99 --seconds 2".split())
    assert sandbox.stop(server)["lcores"][0]["rotations"] >= 1


def test_lcores_share_a_store_and_its_host(sandbox):
    port, cpus = f"--port memif:kv{os.getpid()}", ",".join(map(str, os.sched_getaffinity(0)))
    sandbox.start(f"serve {port} --ip 198.18.0.1")
    sandbox.start("kv host")
    server = sandbox.start(f"kv serve {port} --ip 198.18.0.2 --host 198.18.0.1 --json"
                           f" --lcores 0@({cpus}),1@({cpus})")
    for number in range(4):
        sandbox.kv("put", "k", str(number), "--connect", "198.18.0.2")
        assert sandbox.kv("get", "k", "--connect", "198.18.0.2") == b"%d" % number
    lcores = sandbox.stop(server)["lcores"]
    assert len(lcores) == 2 and all(lcore["host_transfers"] > 0 for lcore in lcores)


def test_several_servers_split_the_keys(sandbox):
    port = f"--port memif:kv{os.getpid()}"
    sandbox.start(f"serve {port} --ip 198.18.0.1")
    servers = [sandbox.start("kv serve --json"),
               sandbox.start(f"kv serve {port} --ip 198.18.0.2 --json")]
    keys, both = [f"key{number}" for number in range(12)], "--connect=198.18.0.1,198.18.0.2"
    for key in keys:
        sandbox.kv("put", key, key, both)
    assert sandbox.kv("get", *keys, both).decode().split() == keys
    counts = [sandbox.stop(server)["keys"] for server in servers]
    assert sum(counts) == 12 and min(counts) > 0


def test_a_server_ends_when_its_daemon_does(sandbox):
    daemon = sandbox.start("serve")
    services = [sandbox.start("kv serve"), sandbox.start("kv host")]
    daemon.kill()
    for service in services:
        assert service.wait(TIMEOUT) == 1 and b"daemon has gone" in service.stderr.read()


def test_the_host_takes_no_cpu_time():
    sys.path.insert(0, str(ROOT / "devtools"))
    import bench_host
    result, times = bench_host.run(f"{SMALL} --workload a --batch 10")
    assert result["verified"] is True and times["host"] == 0 < times["its NIC"]


@pytest.mark.parametrize("options", [
    "", "--mode read --batch 10", "--workload a --distribution zipf --transport rc",
    "--workload b --batch 128 --transport write --inflight 256", "--size 0 --inflight 1",
    "--workload a --mode read --size 5000 --loss 5%", "--workload a --batch 3 --loss 5%",
    "--workload put --size 256k --keys 9 --receive-size 260k", "--workload a --size 1m --keys 9"])
def test_the_bench(options):
    result = json.loads(output(UROCE, "kv", "bench", "--json", *f"{SMALL} {options}".split()))
    assert result["verified"] is True and result["records_per_s"] > 0
    assert 0 < result["p50_us"] <= result["p99_us"]


def test_the_bench_notices_a_wrong_value(sandbox):
    sandbox.start("kv serve")
    bench = sandbox.stack.enter_context(started(
        UROCE, "kv", "bench", *"--connect 127.0.0.1 --keys 1 --seconds 2".split(), env=sandbox.env))
    while bench.poll() is None:
        sandbox.kv("put", "--hex", "00" * 8, "00" * 32)
    assert bench.returncode == 1 and b"not one that was put" in bench.stderr.read()


def test_the_sweep_and_its_plot(tmp_path):
    rows = json.loads(output(UROCE, "kv", "bench", *SMALL.split(), "--plot", tmp_path / "a.svg",
                             "--json"))["rows"]
    assert [row["batch"] for row in rows] == [1 << power for power in range(8)]
    assert len(ElementTree.parse(tmp_path / "a.svg").findall(".//{*}polyline")) == 3


@pytest.mark.parametrize("arguments, words", [
    ("", "is missing"), ("fetch", "serve, host"), ("get", "1 to 128 keys"), ("put", "key is"),
    (f"get {'k' * 256}", "255"), ("del a b", "unexpected"), ("get --hex abc", "pairs"),
    ("get k --connect nowhere", "nowhere"), ("get k --device x", "--connect"),
    ("serve --device x --port local", "not both"), ("serve --ip 10.0.0.1", "--port"),
    ("serve --keys 0", "from 1"), ("bench --batch 129", "128"), ("bench --size 2m", "1 MiB"),
    ("bench --mode write", "rpc or read"), ("bench --connect ::1 --loss 1%", "its own server")])
def test_wrong_usage(arguments, words):
    done = run(UROCE, "kv", *arguments.split())
    assert done.returncode == 2 and words in done.stderr


def test_the_example_is_short_and_works():
    assert len((ROOT / "apps/examples/word_count.c").read_text().splitlines()) < 80
    assert output(BUILD / "apps/word_count").splitlines() == [
        "a batch of 3", "2 words", "4 words", "refused: there are no words"]


def test_on_a_device_of_the_systems_libibverbs(host):
    """The drop-in stands for it here; test_interop.py has Soft-RoCE."""
    server = host.start("uroce run -- uroce kv serve --device uroce0")
    assert b"on port" in server.stderr.readline()
    client = "uroce run -- uroce kv {} --device uroce0 --connect 127.0.0.1"
    host.run(client.format("put greeting hello"))
    assert host.run(client.format("get greeting --mode read")).strip() == "hello"
    assert "no server" in host.run(client.format("get greeting --service 9"), 1)
    assert "uroce0" in host.run(client.format("get a").replace("uroce0", "mlx5_0"), 1)
    host.stop(server)
