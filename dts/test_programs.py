# SPDX-License-Identifier: BSD-3-Clause
"""Debian's RDMA programs, unchanged, with the daemon's counters to show that the bytes passed."""

import gzip
import os
import re
import shutil
import uuid
from pathlib import Path

import pytest

from support import ROOT, check_mpi, output

pytestmark = pytest.mark.programs

# By default each process takes 1.1 GiB of buffers.
CEPH = """[global]
fsid = {fsid}
mon_host = v2:192.0.2.1:3300
public_addr = 192.0.2.1
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
ms_type = async+rdma
ms_async_rdma_device_name = uroce0
ms_async_rdma_buffer_size = 16384
ms_async_rdma_send_buffers = 256
ms_async_rdma_receive_queue_len = 512
osd_objectstore = memstore
osd_pool_default_size = 1
mon_data_avail_crit = 0
run_dir = {home}
log_file = {home}/$name.log
mon_cluster_log_file = {home}/cluster.log
mon_data = {home}/mon
osd_data = {home}/osd
"""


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


@pytest.mark.parametrize("options", ["-N", "-t", "-o", "-o -O -P", "-j", "-g 1"])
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
    ("rdma_xserver -c x", "rdma_xclient -c x -s 127.0.0.1", 7),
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


@pytest.mark.parametrize("options", ["-e msg", "-e rdm", "-e rdm -d uroce0-xrc"])
def test_libfabric(served, options):
    command = f"fi_pingpong {options} -c -I 10"
    env = {"FI_OFI_RXM_USE_SRX": "1", "FI_VERBS_PREFER_XRC": "1",
           "FI_VERBS_XRCD_FILENAME": "domain"} if "xrc" in options else {}
    text, packets = served.pair(command, f"{command} 192.0.2.1", **env)
    assert "=10" in text and packets >= 2 * 10 * 256


def test_ucx(served):
    options = "-t tag_bw -s 65536 -n 200"
    if "libmpi" in output("ldd", "/usr/bin/ucx_perftest"):  # as Debian 13's is built
        text = served.job("mpirun.openmpi --allow-run-as-root --oversubscribe -n 2"
                          f" --mca pml ob1 ucx_perftest {options}")
        packets = served.packets()
    else:
        text, packets = served.pair("ucx_perftest", f"ucx_perftest 127.0.0.1 {options}")
    assert "Final:" in text and "WARN" not in text and packets >= 200 * 16


def test_fio(served):
    job = "--ioengine=rdma --port=8998 --size=1m --bs=4k --iodepth=4"
    text, packets = served.pair(f"fio --name=s --rw=read {job}",
                                f"fio --name=c --rw=write {job} --hostname=127.0.0.1 --verb=write")
    assert "io=1024KiB" in text and packets >= 256


@pytest.mark.parametrize("mpi, options", [("openmpi", "--allow-run-as-root --oversubscribe"),
                                          ("mpich", "")], ids=["openmpi", "mpich"])
def test_mpi_chooses_the_device_with_no_flag(served, mpi, options):
    check_mpi(served, f"mpicc.{mpi}", f"mpirun.{mpi} {options}")


def test_a_ceph_monitor_and_osd_keep_objects(served):
    home, fsid = served.home, uuid.uuid4()
    (home / "ceph.conf").write_text(CEPH.format(home=home, fsid=fsid))
    (home / "object").write_bytes(os.urandom(4 << 20))
    served.env["CEPH_CONF"] = str(home / "ceph.conf")
    served.run("mkdir mon osd")
    served.job("ceph-mon -i a --mkfs")
    served.start("uroce run -- ceph-mon -f -i a")
    assert served.job(f"ceph osd new {fsid}").startswith("0\n")
    served.job(f"ceph-osd -i 0 --mkfs --osd-uuid {fsid}")
    served.start("uroce run -- ceph-osd -f -i 0")
    served.job("ceph osd pool create things 1")
    before = served.packets()
    served.job("rados -p things put one object")
    served.job("rados -p things get one copy")
    assert (home / "copy").read_bytes() == (home / "object").read_bytes()
    assert served.packets() - before >= 2 * (4 << 20) // 4096


def test_rdma_cores_own_suite(served):
    source = Path("/usr/share/doc/rdma-core/tests")
    if not source.exists():
        pytest.skip("python3-pyverbs was installed without its documentation, where its tests are")
    # Later releases ask the kernel for its devices, which fails unless it has RDMA support.
    (served.home / "rdma").write_text("#!/bin/sh\necho []\n")
    (served.home / "rdma").chmod(0o755)
    served.env["PATH"] = f"{served.home}:{served.env['PATH']}"
    for path in Path(shutil.copytree(source, served.home / "tests")).glob("*.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
    text = served.run("uroce run -- /usr/bin/python3 -W ignore tests/run_tests.py --dev uroce0 -v")
    # Tests fail QPs on purpose, and the library's word on that lands in the middle of their line.
    text = re.sub(r"uroce: QP \w+ is in error: .*\n", "", text)
    passed = re.findall(r"^\w+ \(tests\.([\w.]+)\)(?:\n.*)? \.\.\. ok$", text, re.M)
    # A skip counts as success there, so those that must pass are listed.
    pinned = (ROOT / "dts/pyverbs_passing.txt").read_text().split()
    assert len(passed) >= 140 and {name for name in pinned if name in text} - set(passed) == set()
