# SPDX-License-Identifier: BSD-3-Clause
"""A QEMU guest on Debian's kernel, whose root is this machine's, read-only. Times are emulated."""

import fnmatch
import lzma
import shutil
import subprocess
from pathlib import Path

import debian
from support import TIMEOUT, output, run, started, wait_until

KERNEL = "linux-image-6.12-amd64"
MODULES = ("virtio_pci virtio_net 9p 9pnet_virtio crc32_generic rdma_rxe rdma_ucm ib_uverbs 8021q"
           " pktgen tun e1000e vfio-pci vfio_iommu_type1 nvme-rdma nvmet-rdma crc32c_generic ext4"
           " libcrc32c"
           ).split()
DIRECTORIES = ("net lib crypto virt fs/9p fs/netfs fs/configfs drivers/virtio drivers/vfio"
               " drivers/infiniband drivers/net drivers/nvme fs/ext4 fs/jbd2 fs/mbcache.ko.xz"
               ).split()
SHELL_PORT = "2323"

INIT = """#!/busybox sh
/busybox mkdir /bin /host; /busybox --install /bin
for module in $(cat /modules); do insmod /$module; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 root /host
for mount in proc:proc sysfs:sys devtmpfs:dev tmpfs:run; do
    mount -t ${mount%:*} none /host/${mount#*:}
done
mkdir /host/dev/pts; mount -t devpts none /host/dev/pts
ip link set lo up; ip link set eth0 up; ip address add $address/24 dev eth0
shell="chroot /host /bin/busybox nc -ll -p PORT -e /bin/sh"
[ "$systemd" ] || exec $shell
for directory in tmp var/tmp var/log; do mount -t tmpfs none /host/$directory; done
mkdir -p /host/run/systemd/system; cd /host/run/systemd/system
printf '[Service]\\nExecStart=%s\\n' "${shell#chroot /host }" > shell.service
cd /; exec switch_root /host /lib/systemd/systemd --unit=shell.service
""".replace("PORT", SHELL_PORT)


def build_image(root, packages):
    kernel, = [path for path in packages if fnmatch.fnmatch(path.name, "linux-image-6.*.*-amd64_*")]
    debian.extract(kernel, root, "*/boot/vmlinuz*", "*/modules.*",
                   *[f"*/kernel/{directory}*" for directory in DIRECTORIES])
    version = next((root / "lib/modules").iterdir()).name
    output("/sbin/depmod", "-b", root, version)
    rows = output("/sbin/modprobe", "-d", root, "-S", version, "--show-depends", "-a", *MODULES)
    modules = dict.fromkeys(Path(row.split()[1]) for row in rows.splitlines() if "insmod" in row)
    tree = root / "initramfs"
    tree.mkdir()
    for module in modules:
        (tree / module.stem).write_bytes(lzma.decompress(module.read_bytes()))
    (tree / "modules").write_text(" ".join(module.stem for module in modules))
    shutil.copy("/bin/busybox", tree)
    next((root / "boot").glob("vmlinuz*")).rename(root / "kernel")
    shutil.rmtree(root / "lib")


class Machine:
    """A machine that runs shell scripts. The command `shell` reads one on standard input."""

    STATUS = "exit status "

    def __init__(self, stack, shell, prefix=""):
        self.stack, self.shell, self.prefix = stack, shell, prefix

    def start(self, command):
        process = self.stack.enter_context(started(*self.shell, stdin=subprocess.PIPE))
        process.stdin.write(f"({self.prefix}\n{command}\n) </dev/null 2>&1;"
                            f" echo {self.STATUS}$?; exit\n".encode())
        return process

    def finish(self, process, status=0):
        text, errors = process.communicate(timeout=TIMEOUT)
        text, _, last = text.decode().rpartition(self.STATUS)
        assert last.strip() == str(status), text[-2000:] + last + errors.decode()
        return text

    def run(self, command, status=0):
        return self.finish(self.start(command), status)


def boot(stack, host, number, *options, system=None):
    """Its eth0 leads to `host`, for commands; `options` add the NIC under test, on tap wireN.

    Given a `system`, that directory is its root instead, and systemd runs there.
    """
    root = debian.unpack("guest", "amd64", [KERNEL], build_image, MODULES)
    (root / "initramfs/init").write_text(INIT)
    (root / "initramfs/init").chmod(0o755)
    image = host.home / f"initramfs{number}"
    output("sh", "-c", f"ls | /bin/busybox cpio -o -H newc > {image}", cwd=root / "initramfs")
    address, console = f"10.255.{number}.2", host.home / f"console{number}"
    host.sh(f"for tap in command{number} wire{number}; do ip tuntap add $tap mode tap;"
            f"ip link set $tap up; done; ip address add 10.255.{number}.1/24 dev command{number}")
    taps = [f"-netdev tap,id={name},ifname={name}{number},script=no,downscript=no"
            for name in ("command", "wire")]
    qemu = stack.enter_context(started(
        *host.enter, "qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "1536",
        "-M", "q35,kernel-irqchip=split", "-nodefaults", "-display", "none", "-no-reboot",
        "-serial", f"file:{console}", "-kernel", root / "kernel", "-initrd", image, "-append",
        f"console=ttyS0 quiet panic=-1 intel_iommu=on mitigations=off address={address}"
        + (" net.ifnames=0 systemd=yes" if system else ""),
        *" ".join(taps).split(), *" ".join(options).split(),
        "-virtfs", f"local,path={system or '/'},mount_tag=root,security_model=none,readonly=on,"
        "multidevs=remap",
        "-device", "virtio-net-pci,netdev=command,romfile=,addr=2"))
    shell = [*host.enter, "/bin/busybox", "nc", address, SHELL_PORT]

    def is_up():
        assert qemu.poll() is None, qemu.stderr.read().decode() + console.read_text()
        return "yes" in run(*shell, input="echo yes; exit\n").stdout

    wait_until(is_up)
    machine = Machine(stack, shell, f"export PATH={host.env['PATH']}; cd /run")
    machine.address, machine.qemu = address, qemu
    return machine
