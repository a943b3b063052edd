# SPDX-License-Identifier: BSD-3-Clause
"""Debian's RDMA programs, unchanged, with the daemon's counters to show that the bytes passed."""

import gzip
import re
import shutil
import sys
from pathlib import Path

import pytest

from support import BUILD, ROOT, output

pytestmark = pytest.mark.programs


@pytest.fixture
def served(host):
    daemon = host.serve()
    yield host
    host.stop(daemon)


def test_the_device_is_listed_and_described(served):
    assert "uroce0" in served.run("uroce run -- ibv_devices")
    assert served.run("uroce run -- cat /sys/class/infiniband/uroce0/ports/1/pkeys/0") == "0xffff\n"
    text = served.run("uroce run -- ibv_devinfo -v")
    for words in ["PORT_ACTIVE", "Ethernet", "::ffff:127.0.0.1, RoCE v2", "::ffff:192.0.2.1"]:
        assert words in text


@pytest.mark.parametrize("options", ["-c", "-c -e"])
@pytest.mark.parametrize("service", ["rc", "uc", "ud", "srq", "xsrq"])
def test_pingpong(served, service, options):
    # In the XRC program, -c is the number of clients; it has no data check.
    command = f"ibv_{service}_pingpong -g 0 -n 100 " + (
        options.replace("-c", "") if service == "xsrq" else options)
    text, packets = served.pair(command, f"{command} localhost")
    assert "invalid data" not in text and packets >= 100


@pytest.mark.parametrize("options", ["-N", "-t", "-o", "-g 1"])
def test_pingpong_with_extended_verbs_paging_on_demand_and_ipv6(served, options):
    command = f"ibv_rc_pingpong -g 0 -c -n 100 {options}"
    text, packets = served.pair(command, f"{command} localhost")
    assert "invalid data" not in text and packets >= 400


@pytest.mark.parametrize("server, client, least", [
    ("rping -s -V -C 50", "rping -c -a 127.0.0.1 -V -C 50", 300),
    ("rping -s -a ::1 -V -C 50 -q", "rping -c -a ::1 -V -C 50 -q", 300),
    ("ucmatose -c 5 -m", "ucmatose -s 192.0.2.1 -c 5 -m", 100),
    ("udaddy", "udaddy -s 127.0.0.1", 22),
    ("rdma_server", "rdma_client -s 127.0.0.1", 7),
])
def test_the_connection_managers_programs(served, server, client, least):
    text, packets = served.pair(server, client)
    assert "mismatch" not in text and packets >= least


@pytest.mark.parametrize("program, options", [
    *[(f"ib_{operation}_{kind}", options)
      for operation in ["send", "write", "read", "atomic"] for kind in ["bw", "lat"]
      for options in (["-n 100"] if operation == "atomic" else ["-n 5 -a"]) + ["-n 100 -R"]],
    *[(f"ib_{operation}_bw", "-n 100 -q 4") for operation in ["send", "write", "read", "atomic"]],
])
def test_perftest(served, program, options):
    text, packets = served.pair(f"{program} -F {options}", f"{program} -F {options} localhost")
    assert re.search(r"^ 8388608 " if "-a" in options else r"^ \d+ +[14]00 ", text, re.M)
    assert packets >= (20000 if "-a" in options else 100)


def test_libfabric(served):
    command = "fi_pingpong -p verbs -e msg -c -I 10"
    text, packets = served.pair(command, f"{command} 192.0.2.1")
    assert "=10" in text and packets >= 2 * 10 * 256


def test_ucx(served):
    options, env = "-t tag_bw -s 65536 -n 200", {"UCX_TLS": "rc_verbs,ud_verbs"}
    if "libmpi" in output("ldd", "/usr/bin/ucx_perftest"):  # as Debian 13's is built
        text = served.run("uroce run -- mpirun --allow-run-as-root --oversubscribe -n 2"
                          f" --mca pml ob1 ucx_perftest {options}", **env)
        packets = served.packets()
    else:
        text, packets = served.pair("ucx_perftest", f"ucx_perftest 127.0.0.1 {options}", **env)
    assert "Final:" in text and packets >= 200 * 16


def test_fio(served):
    job = "--ioengine=rdma --port=8998 --size=1m --bs=4k --iodepth=4"
    text, packets = served.pair(f"fio --name=s --rw=read {job}",
                                f"fio --name=c --rw=write {job} --hostname=127.0.0.1 --verb=write")
    assert "io=1024KiB" in text and packets >= 256


def test_open_mpi(served):
    output("mpicc", "-x", "c", ROOT / "dts/programs/allreduce.mpi", "-x", "none",
           "-o", served.home / "allreduce")
    text = served.run("uroce run -- mpirun --allow-run-as-root --oversubscribe -n 4 --mca pml ucx"
                      " --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any"
                      " ./allreduce", UCX_TLS="rc_verbs,ud_verbs,self")
    assert text.split() == [str(10 * sum(range(100000)))] * 4
    assert served.packets() >= 4 * 800000 // 4096


def test_rdma_cores_own_suite(served):
    source = Path("/usr/share/doc/rdma-core/tests")
    if not source.exists():
        pytest.skip("python3-pyverbs was installed without its documentation, where its tests are")
    if sys.version_info >= (3, 13):
        pytest.skip("here pyverbs destroys CQs after closing their device, and crashes")
    for path in Path(shutil.copytree(source, served.home / "tests")).glob("*.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
    text = served.run("uroce run -- /usr/bin/python3 tests/run_tests.py --dev uroce0 -v")
    # Tests fail QPs on purpose, and the library's word on that lands in the middle of their line.
    text = re.sub(r"uroce: QP \w+ is in error: .*\n", "", text)
    passed = re.findall(r"^\w+ \(tests\.([\w.]+)\)(?:\n.*)? \.\.\. ok$", text, re.M)
    # A skip counts as success there, so those that must pass are listed.
    pinned = (ROOT / "dts/pyverbs_passing.txt").read_text().split()
    assert len(pinned) >= 105 and set(pinned) - set(passed) == set()


@pytest.mark.parametrize("name", ["libibverbs.so.1", "librdmacm.so.1"])
def test_every_name_and_version_of_debians_library_is_exported(name):
    def exports(path):
        rows = map(str.split, output("objdump", "-T", path).splitlines())
        return {(row[5], row[6]) for row in rows
                if len(row) == 7 and row[3][0] == "." and row[5][0] != "("}

    theirs = exports(next(Path("/usr/lib").glob(f"*/{name}")))
    ours = exports(BUILD / "apps" / name)
    assert len(theirs) > 60 and theirs - ours == set()
    since_44 = {"ibv_cmd_create_cq_ex2", "ibv_wr_opcode_str"}
    assert {symbol for _, symbol in ours - theirs} <= since_44
    assert "rte_" not in output("objdump", "-p", BUILD / "apps" / name)
