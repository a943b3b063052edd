# SPDX-License-Identifier: BSD-3-Clause
"""'uroce nvme' on real files, with its own initiator. test_nvme_linux.py has Linux's."""

import json
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from support import IS_ROOT, ROOT, output, wait_until
from test_json_keys import check

BENCH = "uroce nvme bench --connect 127.0.0.1 --seconds 0.05 --span 4m"
WRITES = "--overwrite --writes 50%"


def serve(host, options, **more):
    target = host.start(f"uroce nvme serve {options}", **more)
    target.banner = ""
    while "serving on port" not in target.banner:
        line = target.stderr.readline().decode()
        assert line, target.banner
        target.banner += line
    return target


def namespaces(host):
    target, = host.stat("--no-qps")["nvme"]
    return target["namespaces"]


@pytest.mark.parametrize("place", ["", "--device uroce0"])
@pytest.mark.parametrize("size", ["512", "8k", "1m"])
def test_blocks_are_verified_on_a_file_and_in_memory(served, place, size):
    target = serve(served, f"--file a.img --size 4m --memory 4m {place}",
                   wrapper=["uroce", "run"] * bool(place), user=[])
    for nsid in 1, 2:
        report = json.loads(served.run(
            f"uroce run {BENCH} {WRITES} --size {size} --depth 4 --nsid {nsid} {place} --json"))
        assert report["verified"] and report["iops"] > 0
    check("nvme bench", report)
    served.stop(target)
    assert (served.home / "a.img").stat().st_size == 4 << 20


@pytest.mark.engine("")
@pytest.mark.parametrize("options",
                         ["", "--wire shm --size 64k", "--file a.img --overwrite --loss 2%"])
def test_the_benchmark_starts_its_own_target(host, options):
    assert json.loads(host.run(
        f"uroce nvme bench --seconds 0.05 --span 4m --writes 30% --json {options}"))["verified"]


def test_the_benchmark_keeps_a_users_data_and_notices_a_change(served):
    data = os.urandom(4 << 20)
    (served.home / "a.img").write_bytes(data)
    (served.home / "a.img").chmod(0o666)
    serve(served, "--file a.img")
    assert "add --overwrite" in served.run(f"{BENCH} --writes 1%", 2)
    assert "yes" in served.run(BENCH)
    assert (served.home / "a.img").read_bytes() == data
    bench = served.start(f"{BENCH} --seconds 1")
    with open(served.home / "a.img", "r+b", buffering=0) as file:
        while bench.poll() is None:
            os.pwrite(file.fileno(), os.urandom(1 << 20), 0)
    assert "not the one expected" in served.finish(bench, 1)


@pytest.mark.engine("")
def test_queues_are_spread_over_lcores(host):
    host.sibling().serve("--port memif:a --ip 10.0.0.2/24")
    target = serve(host, "--file a.img --size 4m --port memif:a --ip 10.0.0.1/24 --lcores 0@0,1@0")
    near = host.sibling()
    wait_until(lambda: near.stat()["port"]["link_up"])
    benches = [near.start(f"{BENCH} --connect 10.0.0.1 --seconds 100") for _ in range(2)]
    wait_until(lambda: [qp["counters"]["rx_packets"] != 0 for qp in near.stat()["qps"]
                        if qp["type"] == "RC"] == [True] * 4)
    wait_until(lambda: [lcore["qps"] for lcore in host.stat(f"--pid {target.pid}")["lcores"]]
               in ([3, 1], [4, 1]))
    host.stop(target)
    for bench in benches:
        assert re.search("disconnected|has failed|not sent", near.finish(bench, 1))


def test_stat_shows_counters_and_latencies_with_or_without_an_engine(served):
    target = serve(served, "--file 'a \"b\".img' --size 4m")
    ios = json.loads(served.run(f"{BENCH} --json"))["ios"] + 1024
    report = served.stat("--no-qps")
    check("stat, nvme", {"nvme": report["nvme"]})
    reads = report["nvme"][0]["namespaces"][0]["read"]
    assert (reads["commands"], reads["bytes"], reads["errors"]) == (ios, ios * 4096, 0)
    assert 0 < reads["p50_us"] <= reads["p99_us"]
    assert re.search(rf'^uroce_nvme_commands_total{{.*kind="read"}} {ios}$',
                     served.run("uroce stat --prometheus"), re.M)
    for options in "", f"--pid {target.pid}":
        assert re.search(rf'a "b".img, 4 MiB\n.*\n +read +{ios} ',
                         served.run(f"uroce stat {options}"))


def test_a_file_keeps_its_identity_and_a_copy_has_another(served):
    def identity(options):
        target = serve(served, options)
        namespace, = namespaces(served)
        served.stop(target)
        return namespace["uuid"], namespace["nqn"]

    first = identity("--file a.img --size 1m")
    assert identity("--file ./a.img --size 2m") == first
    served.run("cp a.img b.img")
    assert not {*identity("--file b.img")} & {*first}
    assert identity(f"--file b.img --uuid {first[0].upper()}") == first
    assert (served.home / "a.img").read_bytes() == bytes(2 << 20)


def test_the_sample_and_a_file_as_windows_saves_it(served):
    shutil.copy(ROOT / "config/nvme.ini", served.home)
    target = serve(served, "--config nvme.ini")
    assert [(each["nsid"], each["size"]) for each in namespaces(served)] == [
        (1, 1 << 30), (2, 256 << 20)]
    served.stop(target)
    (served.home / "a.ini").write_bytes(
        "\ufeff[Namespace one]\r\nMemory = 4M\r\nNQN = one\r\nallow_host = \"friend\"\r\n"
        "[tenant x]\r\nip = 10.0.0.1\r\n[NVMe serve]\r\nservice = 4421\r\n"
        "[namespace two]\r\nnqn = two\r\nfile = first.img\r\nread-only = ON\r\n".encode())
    target = serve(served, "--config a.ini")
    for options, status, words in [("--nqn one --host-nqn friend", 0, "yes"),
                                   ("--nqn one", 1, "does not allow this host"),
                                   ("--nqn three", 1, "no such subsystem"),
                                   ("--nsid 2", 1, "no such namespace"),
                                   (WRITES, 1, "read-only"),
                                   ("--service 4420", 1, "no target listens")]:
        assert words in served.run(f"{BENCH} --service 4421 {options}", status)
    served.stop(target)
    assert "the file has several" in served.run("uroce nvme serve --config a.ini --read-only", 2)
    serve(served, "--config a.ini --memory 1m")
    assert [each["size"] for each in namespaces(served)] == [1 << 20]


def test_bad_options_name_the_cause_and_change_no_file(served):
    serve(served, "--file used.img --size 1m")
    served.run("sh -c 'head -c 8192 /dev/urandom > a.img; : > empty; mkfifo fifo'")
    data = (served.home / "a.img").read_bytes()
    for options, status, words in [
            ("", 2, "nothing to serve"), ("--size 1m", 2, "need a --file"),
            ("--file used.img", 1, "in use by another target"),
            ("--file a.img --size 4k", 1, "never shrunk"),
            ("--file a.img --size 1m --read-only", 1, "cannot grow"),
            ("--file absent", 1, "give its size"), ("--file empty", 1, "smaller than a block"),
            ("--file absent --size 1000", 1, "no multiple"),
            ("--file fifo", 1, "neither a file"), ("--file .", 1, "Is a directory"),
            ("--file a.img --block-size 8k", 2, "512, 1024"),
            ("--memory 1m --size 1t", 2, "has its size already"),
            ("--file a.img --uuid 1", 2, "not a UUID"),
            ("--file a.img --allow-host a,b", 2, "not one NQN"),
            ("--file a.img --nqn \u00a0a", 2, "not one NQN"),
            ("--nqn a --memory 1m --nqn b --memory 1m", 2, "two NQNs"),
            ("--file a.img --read-only --file a.img --read-only", 1, "one file or UUID"),
            ("--file a.img", 1, "4420")]:
        assert words in served.run(f"uroce nvme serve {options}", status), options
    assert (served.home / "a.img").read_bytes() == data
    assert not (served.home / "absent").exists()


def test_a_full_disk_and_a_failed_read_get_their_statuses(served):
    script = "mount -t tmpfs -o size=1m,mode=777 none small; exec \"$@\""
    (served.home / "small").mkdir()
    serve(served, "--file small/a.img --size 4m --file b.img --size 4m",
          wrapper=["unshare", "-m", "sh", "-ec", script, "-"])
    assert "status 0x81: its disk is full" in served.run(f"{BENCH} {WRITES}", 1)
    assert "yes" in served.run(BENCH)
    os.truncate(served.home / "b.img", 1 << 20)
    assert "status 0x281" in served.run(f"{BENCH} --nsid 2", 1)


def test_it_works_where_io_uring_is_forbidden(served):
    target = serve(served, "--file a.img --size 4m", user=[*served.user, "forbid_io_uring"])
    assert "io_uring is forbidden" in target.banner
    assert "yes" in served.run(f"{BENCH} {WRITES}")


def test_a_killed_host_is_forgotten_and_the_daemons_end_ends_the_target(host):
    daemon = host.serve()
    target = serve(host, "--file a.img --size 4m")
    bench = host.start(f"{BENCH} {WRITES} --seconds 100")
    wait_until(lambda: namespaces(host)[0]["read"]["commands"] > 0)
    bench.send_signal(signal.SIGKILL)
    wait_until(lambda: host.stat()["nvme"][0]["controllers"] == 0)
    host.stop(daemon)
    assert re.search("daemon has gone|device has failed", host.finish(target, 1))


@pytest.mark.skipif(not IS_ROOT or not Path("/dev/loop-control").exists(),
                    reason="needs a loop device")
def test_a_block_device_is_served_by_one_target_at_a_time(served):
    served.run("truncate -s 4m backing")
    device = output("losetup", "--find", "--show", served.home / "backing").strip()
    served.stack.callback(output, "losetup", "--detach", device)
    with served.scope():
        target = serve(served, f"--file {shlex.quote(device)}", user=[])
        assert "yes" in served.run(f"{BENCH} {WRITES}")
        assert "in use by another" in served.run(f"uroce nvme serve --file {device}", 1, user=[])
        served.stop(target)
    assert any((served.home / "backing").read_bytes()[-4096:])
