# SPDX-License-Identifier: BSD-3-Clause
"""Linux's NVMe host and target, on Soft-RoCE in QEMU, against uroce's."""

import contextlib
import json
import signal
from pathlib import Path

import pytest

from support import IS_ROOT, output, read_line, wait_until
from test_interop import OURS, PEER, bare, guest_only, lab, smoke
from test_nvme import serve

pytestmark = [pytest.mark.interop, guest_only]
__all__ = ["lab"]

PORT = f"--port af_packet:wire0 --ip {OURS['ipv4']} --ip {OURS['ipv6']}"
HOST = "--hostnqn nqn.guest --hostid 0b6e5d4c-3a29-4187-9f65-d4c3b2a19080"
FIO = ("fio --name=a --filename=/dev/nvme0n1 --direct=1 --ioengine=libaio --verify=crc32c"
       " --verify_fatal=1 --verify_state_save=0")


def where(network="ipv4"):
    return f"-t rdma -a {bare(OURS[network])} -s 4420 {HOST}"


@contextlib.contextmanager
def attached(lab, options="", disks="--file disk.img --size 64m", loss=None):
    """Gives the guest's shell. If there is one disk, it is /dev/nvme0n1.

    The target has an engine of its own; or with `loss`, it runs on a daemon that loses packets.
    """
    run = lab.peer.machine.run
    (lab.host.home / "disk.img").unlink(missing_ok=True)
    with lab.host.scope():
        if loss:
            lab.host.serve(PORT)
            read_line(lab.host.start(f"uroce run --loss {loss} sh -c 'echo; sleep 1000'"))
        lab.command = f"{disks} --nqn nqn.disk {'' if loss else PORT} {options}"
        lab.target = serve(lab.host, lab.command)
        try:
            run(f"nvme connect {where()} -n nqn.disk --reconnect-delay 1 --keep-alive-tmo 30;"
                " until [ -b /dev/nvme0n1 ]; do sleep 0.1; done")
            yield run
        finally:
            run("umount /mnt; nvme disconnect -n nqn.disk")
        lab.host.stop(lab.target)


@smoke
def test_nvme_cli_sees_what_was_configured(lab):
    more = "--memory 1m --block-size 4k --read-only --memory 1m --nqn nqn.hidden --allow-host other"
    with attached(lab, more) as run:
        # Linux scans the namespaces in parallel, so either may get the first name.
        run("until [ -b /dev/nvme0n2 ]; do sleep 0.1; done")
        disk, other = sorted(["nvme0n1", "nvme0n2"],
                             key=lambda name: run(f"cat /sys/block/{name}/nsid"))

        def query(command):
            return json.loads(run(f"nvme {command} -o json"))

        for network in "ipv4", "ipv6":
            record, = query(f"discover {where(network)}")["records"]
            assert (record["subnqn"], record["traddr"], record["trsvcid"], record["adrfam"]) == (
                "nqn.disk", bare(OURS[network]), "4420", network)
        for name in "nqn.hidden", "nqn.absent":
            assert "failed" in run(f"! nvme connect {where()} -n {name}").lower()
        assert "is not allowed" in run("dmesg") and "Invalid Data Parameter, subsysnqn" in run(
            "dmesg")
        identity = query("id-ctrl /dev/nvme0")
        assert (identity["mn"].strip(), identity["nn"], identity["subnqn"]) == ("uroce", 2,
                                                                                "nqn.disk")
        assert run(f"cd /sys/block; cat {disk}/size {other}/ro {other}/queue/logical_block_size"
                   f" {disk}/queue/fua").split() == ["131072", "1", "4096", "1"]
        report, = lab.host.stat(f"--pid {lab.target.pid}")["nvme"]
        assert run(f"cat /sys/block/{disk}/uuid").strip() == report["namespaces"][0]["uuid"]
        run(f"yes | dd of=/dev/{disk} bs=64k count=16 iflag=fullblock oflag=direct,dsync;"
            f" nvme write-zeroes /dev/{disk} -s 1 -c 1; blkdiscard -o 8192 -l 4096 /dev/{disk}")
        expected = bytearray(b"y\n" * (1 << 19) + bytes(63 << 20))
        expected[512:1536], expected[8192:12288] = bytes(1024), bytes(4096)
        assert (lab.host.home / "disk.img").read_bytes() == expected
        assert "LBA Out of Range" in run(f"! nvme read /dev/{disk} -s 131072 -z 512")
        health = query("smart-log /dev/nvme0")
        assert [int(health[key]) for key in ("host_write_commands", "data_units_written")] == [16,
                                                                                               3]
        assert query("error-log /dev/nvme0")["errors"][0]["lba"] == 131072
        run("set -e; nvme fw-log /dev/nvme0; nvme effects-log /dev/nvme0; nvme list;"
            " nvme get-feature /dev/nvme0 -f 7; nvme reset /dev/nvme0;"
            f" dd if=/dev/{disk} of=/dev/null count=1 iflag=direct")


@pytest.mark.parametrize("loss", [None, "1%"])
def test_fio_verifies_and_ext4_is_clean(lab, loss):
    with attached(lab, loss=loss) as run:
        for size in "512", "4k", "8k", "64k", "1m":
            run(f"{FIO} --rw=randwrite --iodepth=8 --bs={size}"
                f" --size={'512k' if size == '512' else '8m'}")
        run(f"{FIO} --rw=randwrite --iodepth=32 --bsrange=512-1m --size=32m")
        run("""set -e; mkfs.ext4 -q /dev/nvme0n1; mount /dev/nvme0n1 /mnt; cd /mnt
            cp -r /usr/include/linux .; cat /dev/urandom > rest || :
            find . -type f | xargs md5sum > /run/sums; cd /; umount /mnt
            mount /dev/nvme0n1 /mnt; cd /mnt; md5sum --quiet -c /run/sums; rm rest; sync; fstrim .
            cd /; umount /mnt; fsck.ext4 -fn /dev/nvme0n1""")
        counters = lab.host.stat("" if loss else f"--pid {lab.target.pid}")["port"]["counters"]
        assert (counters["drop_on_purpose"] > 100) == bool(loss)
    output("fsck.ext4", "-fn", lab.host.home / "disk.img", env=lab.host.env)


def test_nothing_acknowledged_is_lost_when_the_target_is_killed(lab):
    def writes():
        report, = lab.host.stat(f"--pid {lab.target.pid}")["nvme"]
        return report["namespaces"][0]["write"]["commands"]

    with attached(lab) as run:
        run("dmesg -C; echo 5000 > /sys/block/nvme0c0n1/queue/io_timeout")
        fio = lab.peer.machine.start(f"{FIO} --rw=randwrite --iodepth=16 --bsrange=4k-16k")
        for _ in range(2):
            wait_until(lambda: writes() > 500)
            assert fio.poll() is None
            lab.target.send_signal(signal.SIGKILL)
            lab.target.wait()
            lab.target = serve(lab.host, lab.command)
        lab.peer.machine.finish(fio)
        assert run("dmesg").count("Successfully reconnected") == 2


@pytest.mark.skipif(not IS_ROOT or not Path("/dev/loop-control").exists(),
                    reason="needs a loop device")
def test_a_flush_and_fua_reach_the_real_device(lab):
    lab.host.run("truncate -s 4m backing")
    device = Path(output("losetup", "--find", "--show", lab.host.home / "backing").strip())
    lab.host.stack.callback(output, "losetup", "--detach", device)
    with attached(lab, disks=f"--file {device}") as run:
        for command, flushes in [("write -z 512 -d /dev/zero", 0), ("flush -n 1", 1),
                                 ("write -z 512 -d /dev/zero --force-unit-access", 1)]:
            before = int(Path(f"/sys/block/{device.name}/stat").read_text().split()[15])
            run(f"nvme {command} /dev/nvme0n1")
            assert int(Path(f"/sys/block/{device.name}/stat").read_text().split()[15]) == (
                before + flushes)


def test_the_target_runs_on_another_stacks_libibverbs(lab):
    machine = lab.peer.machine
    target = machine.start(f"uroce nvme serve --device {PEER['device']} --memory 4m")
    machine.run(
        "until rdma resource show cm_id | grep -q 4420; do :; done")
    assert json.loads(lab.host.run(f"uroce nvme bench --connect {bare(PEER['ipv4'])} {PORT} --json"
                                   " --size 16k --overwrite --writes 50% --span 4m"))["verified"]
    machine.run("kill $(pidof uroce)")
    machine.finish(target)


def test_our_initiator_against_linuxs_target(lab):
    lab.peer.machine.run(f"""set -e; truncate -s 8m /run/nvmet.img
        mount -t configfs none /sys/kernel/config; cd /sys/kernel/config/nvmet
        mkdir subsystems/linux subsystems/linux/namespaces/1 ports/1
        echo 1 > subsystems/linux/attr_allow_any_host; cd subsystems/linux/namespaces/1
        echo 1 > buffered_io; printf /run/nvmet.img > device_path; echo 1 > enable; cd ../../../..
        cd ports/1; echo rdma > addr_trtype; echo ipv4 > addr_adrfam; echo 4421 > addr_trsvcid
        echo {bare(PEER['ipv4'])} > addr_traddr; ln -s ../../subsystems/linux subsystems""")
    for size, depth in ("4k", 127), ("64k", 8), ("1m", 2):
        assert json.loads(lab.host.run(
            f"uroce nvme bench --connect {bare(PEER['ipv4'])} --service 4421 {PORT} --json"
            f" --span 8m --size {size} --depth {depth} --overwrite --writes 50%"))["verified"]
