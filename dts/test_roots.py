# SPDX-License-Identifier: BSD-3-Clause
"""A newcomer's machine: bare Debian roots, made with mmdebstrap. They need root, and a mirror."""

import contextlib
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import guest
from support import BUILD, ROOT, output, wait_until

pytestmark = [pytest.mark.roots, pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root")]

# The root is moved to /, since a process in a plain chroot may make no user namespace for a lab.
ENTER = ('mount --bind "$0" "$0"; mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev";'
         ' mount --rbind /sys "$0/sys"; cd "$0"; mount --move . /; exec chroot . "$@"')


class Root:
    def __init__(self, path):
        self.path = path

    def run(self, script, user="root", status=0):
        done = subprocess.run(
            ["unshare", "-m", "sh", "-ec", ENTER, self.path, "su", "-", user, "-c",
             f"set -e; export DEBIAN_FRONTEND=noninteractive; {script}"], text=True, timeout=3600,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert done.returncode == status, done.stdout[-6000:]
        return done.stdout

    def files(self):
        """All files, except the bookkeeping of apt, dpkg and ldconfig."""
        return set(output("find", "usr", "etc", "opt", "var", "-regex",
                          "var/\\(cache\\|log\\|lib/apt\\)", "-prune", "-o", "-print",
                          cwd=self.path).splitlines())


@contextlib.contextmanager
def bare(suite, *packages):
    with tempfile.TemporaryDirectory(prefix="uroce", dir="/var/tmp") as name:
        subprocess.run(["mmdebstrap", "--quiet", "--variant=apt",
                        f"--include={','.join(['passwd', *packages])}", suite, name], check=True)
        os.chmod(name, 0o755)
        shutil.copy("/etc/hosts", f"{name}/etc")
        Path(name, "etc/apt/apt.conf.d/00host").write_text(output("apt-config", "dump", "Acquire"))
        root = Root(Path(name))
        root.run("useradd -m user")
        yield root


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_the_readmes_two_commands_are_all_that_is_needed(suite, compiler):
    with bare(suite, "git") as root:
        output("git", "clone", "--bare", "--no-hardlinks", ROOT, root.path / "srv/uroce.git")
        clone = "git clone -q file:///srv/uroce.git; cd uroce"
        root.run("git config --system safe.directory '*'")
        text = root.run(f"{clone}; ./dev demo", "user", status=1)
        assert "As root, run: apt-get install gcc " in text and "libdpdk-dev" in text
        # CI makes warnings errors.
        choice = "export CC=clang;" if compiler == "clang" else ""
        print(root.run(f"{clone}; {choice} export CI=true; ./dev demo; ./dev test;"
                       "./dev sanitize")[-3000:])


@pytest.fixture(scope="module")
def packaged():
    """A root of this machine's release, and the script that installs our packages in it."""
    subprocess.run([ROOT / "dev", "package"], check=True)
    with bare(platform.freedesktop_os_release()["VERSION_CODENAME"], "systemd", "udev") as root:
        shutil.copytree(BUILD / "dist", root.path / "srv/dist")
        root.run("apt-get update -qq")
        yield root, "apt-get install -y -qq --no-install-recommends /srv/dist/*.deb"


def test_the_packages_alone_serve_an_ordinary_user_and_leave_nothing(packaged):
    root, install = packaged
    root.run(f"{install} rdmacm-utils gcc libc6-dev pkg-config")
    for command in "perf write", "kv bench":
        assert '"verified": true' in root.run(f"uroce {command} --seconds 0.2 --json", "user")
    assert "ping data" in root.run(
        "uroce run -- rping -s -V -C 3 & until uroce run -- rping -c -a 127.0.0.1 -V -v -C 3;"
        " do sleep 0.2; done; wait $!; sleep 2", "user")
    assert "hello over RoCEv2" in root.run(
        "cc $(pkg-config --variable=examples uroce)/write_and_read.c"
        " $(pkg-config --cflags --libs uroce-engine); ./a.out", "user")
    assert "uroce" not in root.run("ldd /usr/bin/rping")

    purge = "apt-get purge -y -qq 'uroce*' 'liburoce*'"
    root.run(purge)
    before = root.files()
    assert [path for path in before if "uroce" in path] == []
    root.run(f"{install}; {purge}")
    assert root.files() == before


def test_the_service_under_systemd_answers_another_host(packaged, operator_host):
    root, install = packaged
    root.run(f"{install} rdmacm-utils iproute2 busybox-static; adduser user rdma;"
             "cp /usr/share/uroce/config/af_xdp.ini /etc/uroce.ini;"
             "cp /usr/share/uroce/config/nvme.ini /etc/uroce-nvme.ini;"
             "sed -i s/eth0/eth1/ /etc/uroce.ini")
    assert root.run("systemctl is-enabled uroce", status=1) == "disabled\n"
    with contextlib.ExitStack() as stack:
        host = operator_host(stack)
        machine = guest.boot(stack, host, 0, "-device virtio-net-pci,netdev=wire,romfile=,addr=3",
                             system=root.path)
        host.sh("ip address add 10.0.0.1/24 dev wire0")
        host.serve("--port af_packet:wire0")
        host.wait_for_listener(host.start("uroce run -- rping -s -P"))
        machine.run("ip address add 10.0.0.2/24 dev eth1; ip link set eth1 up")
        machine.run("busybox rmmod rdma_rxe && systemctl start uroce")  # it holds the UDP port
        wait_until(lambda: "uroce0 is on" in (log := machine.run("journalctl -u uroce"))
                   or "Failed" in log and pytest.fail(log))
        assert "ping data" in machine.run(
            "su - user -c 'uroce run -- rping -c -a 10.0.0.1 -V -v -C 3'")
        assert "af_xdp:eth1" in machine.run("uroce stat")
        assert "another user" in machine.run(
            "setpriv --reuid 65534 --regid 65534 --clear-groups uroce stat", 1)
        print(machine.run("systemd-analyze security uroce | tail -1"))
        machine.run("mount -t tmpfs none /var/lib; systemctl start uroce-nvme")
        wait_until(lambda: "serving on" in (log := machine.run("journalctl -u uroce-nvme"))
                   or "Failed" in log and pytest.fail(log))
        assert "yes" in host.run("uroce nvme bench --connect 10.0.0.2 --span 1m --seconds 0.1")
        machine.run("systemctl stop uroce-nvme && ! systemctl is-failed uroce-nvme")
        machine.run("systemctl stop uroce && ! ls -d /run/uroce* && ! systemctl is-failed uroce")
        machine.run("mkdir /run/systemd/system/uroce.service.d; cd /run/systemd/system;"
                    "printf '[Service]\\nRestart=no\\n' > uroce.service.d/once.conf;"
                    "systemctl daemon-reload; systemctl start uroce; systemctl kill -s KILL uroce")
        wait_until(lambda: "failed" in machine.run("systemctl is-active uroce || true"))
        assert "has died" in machine.run("su - user -c 'uroce run -- true'", 1)
