# SPDX-License-Identifier: BSD-3-Clause
"""iWARP against Linux's siw in QEMU. Debian's kernel lacks it: UROCE_SIW names a siw.ko for it."""

import contextlib
import os
import shutil
from types import SimpleNamespace

import pytest

import guest
from support import read_line
from test_interop import OURS, PEER, End, bare, meet
from test_iwarp import PORT
from test_nvme import serve
from test_nvme_linux import FIO, where

MODULE = os.environ.get("UROCE_SIW")
pytestmark = [pytest.mark.interop, pytest.mark.skipif(not MODULE, reason="UROCE_SIW is not set")]
networks = pytest.mark.parametrize("network", ["ipv4", "ipv6"])


@pytest.fixture(scope="module")
def lab(operator_host):
    with contextlib.ExitStack() as stack:
        host = operator_host(stack)
        host.env.update(UROCE_NETWORK="iwarp", UROCE_ENGINE="")
        shutil.copy(MODULE, host.home / "siw.ko")
        machine = guest.boot(stack, host, 0, "-device virtio-net-pci,netdev=wire,romfile=,addr=3")
        machine.run(f"""set -e; busybox insmod {host.home}/siw.ko; ip link set eth1 up
            ip address add {PEER['ipv4']} dev eth1; ip address add {PEER['ipv6']} dev eth1 nodad
            rdma link add siw0 type siw netdev eth1""")
        host.sh(f"ip address add {OURS['ipv4']} dev wire0;"
                f"ip address add {OURS['ipv6']} dev wire0 nodad")
        machine.run(f"until ping -c 1 {bare(OURS['ipv6'])}; do sleep 0.1; done")
        here = guest.Machine(stack, [*host.enter, "env", "-i", *map("=".join, host.env.items()),
                                     "sh"])
        daemon = host.serve()
        yield SimpleNamespace(host=host, ours=End(here, OURS, "uroce run --"),
                              siw=End(machine, PEER))
        host.stop(daemon)


@pytest.fixture(params=["we serve", "siw serves"])
def ends(lab, request):
    return (lab.ours, lab.siw) if request.param == "we serve" else (lab.siw, lab.ours)


@networks
def test_programs(ends, network):
    server, client = ends
    address = server.addresses[network]
    assert "rdma-ping-4" in meet(server, client, f"rping -s -C 5 -V -S 5000 -a {address}",
                                 f"rping -c -C 5 -V -v -S 5000 -a {address}")[0]
    for text in meet(server, client, f"ucmatose -c 3 -b {address}", f"ucmatose -c 3 -s {address}"):
        assert "return status 0" in text


@pytest.mark.parametrize("program", ["ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_write_lat",
                                     "ib_read_lat", "ib_send_lat"])
def test_perftest(lab, ends, program):
    """Its client connects again without waiting for the server, which the guest is too slow for."""
    server, client = ends
    command = f"{program} -R -F -n 100"
    slowly = ("strace -f --seccomp-bpf -o /dev/null -e trace=connect"
              " -e inject=connect:delay_enter=300ms") if client is lab.ours else ""
    assert "#bytes" in meet(server, client, command,
                            f"{slowly} {command} {server.addresses['ipv4']}")[0]


@contextlib.contextmanager
def serving(server, network):
    command = f"{server.runner} iwarp {PORT} {server.addresses[network]}"
    process = server.machine.start(f"sh -c 'echo $$; exec {command}'")
    pid = read_line(process)
    assert read_line(process) == "listening"
    try:
        yield process
    finally:
        server.machine.run(f"kill {pid}")
        process.communicate()


@networks
def test_every_operation_a_rejection_and_bad_keys(lab, ends, network):
    server, client = ends

    def drive(scenario, status=0):
        command = f"iwarp {PORT} {server.addresses[network]} {scenario}"
        text = client.machine.finish(client.start(command), status)
        # siw does not flush its receives when it refuses a READ, so its server goes on waiting.
        if server is lab.siw and scenario == "bad-read":
            return text, None
        while (outcome := read_line(process)).startswith("uroce:"):
            pass
        return text, outcome

    with serving(server, network) as process:
        assert drive("lengths")[0] == "verified\n"
        assert drive("reject") == ("verified\n", "rejected")
        if client is lab.ours:
            assert "needs RFC 7306" in drive("extensions", 2)[0]
        # These are DDP's error 0x1100 and RDMAP's 0x0100. siw exchanges their first two digits.
        for scenario, layer in ("bad-write", 1), ("bad-read", 0):
            lab.siw.machine.run("dmesg -c")
            text, outcome = drive(scenario)
            assert outcome is None or outcome.endswith("the target is blank")
            if client is lab.ours:
                assert f"the peer sent Terminate 0x1{layer}00" in text
            else:
                log = client.machine.run("dmesg")
                assert f"got TERMINATE. layer 1, type {layer}, code 0" in log


def test_siw_takes_a_request_of_revision_1(lab):
    with serving(lab.siw, "ipv4"):
        assert lab.host.job(f"iwarp {PORT} {bare(PEER['ipv4'])} short",
                            UROCE_IWARP="mpa1") == "verified\n"


@networks
def test_linux_mounts_our_target(lab, network):
    run = lab.siw.machine.run
    target = serve(lab.host, f"--file {network}.img --size 64m --nqn nqn.disk")
    assert "nqn.disk" in run(f"nvme discover {where(network)}")
    run(f"nvme connect {where(network)} -n nqn.disk; until [ -b /dev/nvme0n1 ]; do sleep 0.1; done")
    try:
        run(f"{FIO} --rw=randwrite --iodepth=8 --bsrange=512-1m --size=16m")
        run("""set -e; mkfs.ext4 -qF /dev/nvme0n1; mount /dev/nvme0n1 /mnt; cp /usr/bin/fio /mnt
            umount /mnt; mount /dev/nvme0n1 /mnt; cmp /usr/bin/fio /mnt/fio; umount /mnt
            fsck.ext4 -fn /dev/nvme0n1""")
    finally:
        run("umount /mnt; nvme disconnect -n nqn.disk")
    lab.host.stop(target)
