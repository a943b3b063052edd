# SPDX-License-Identifier: BSD-3-Clause
"""The cross build for BlueField, under qemu-aarch64. Emulation shows no weak memory ordering."""

import os
import subprocess

import pytest

import debian
from support import BUILD, ROOT, output

pytestmark = pytest.mark.arm64

PACKAGES = ("libc6-dev libdpdk-dev libcriterion-dev libibverbs-dev librdmacm-dev libisal-dev"
            " libinih-dev libjansson-dev libpcap-dev libbpf-dev libelf-dev libxdp-dev libmnl-dev"
            " liburing-dev libibumad-dev uuid-dev libsqlite3-dev libcurl4-openssl-dev"
            " libxxhash-dev zlib1g-dev libboost-context-dev valgrind").split()
AARCH64_ELF = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
ANY_ABI_OR_PIE = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"


def make_sysroot(root, packages):
    (root / "usr/lib").mkdir(parents=True)
    (root / "lib").symlink_to("usr/lib")
    for package in packages:
        if package.name.startswith(("lib", "zlib", "linux-libc", "ibverbs", "valgrind", "uuid",
                                    "nettle", "comerr", "krb5")):
            debian.extract(package, root)
    for link in root.rglob("*"):
        if link.is_symlink() and os.readlink(link).startswith("/"):
            target = root / os.readlink(link)[1:]
            link.unlink()
            link.symlink_to(target)


@pytest.fixture(scope="module")
def emulate():
    root = debian.unpack("arm64", "arm64", PACKAGES, make_sysroot)
    build, site = root.parent / "build", root.parent / "site.ini"
    site.write_text(f"[constants]\nsysroot = '{root}'\n")
    if not (build / "build.ninja").exists():
        subprocess.run(["meson", "setup", build, ROOT, "-Dtests=true", "-Dwerror=true",
                        "-Ddebug=false",
                        "--cross-file", ROOT / "config/arm64-bluefield.ini", "--cross-file", site],
                       check=True)
    subprocess.run(["ninja", "-C", build], check=True)

    def emulate(cpu, program, *arguments):
        # Criterion starts itself again for each test, so the kernel must know the emulator. If
        # the system's binfmt_misc does not, it is registered in one of our own namespace.
        register = (f"mount -t binfmt_misc none {root}/usr/share && printf %s ':aarch64:M::"
                    f"{AARCH64_ELF}:{ANY_ABI_OR_PIE}:/usr/bin/qemu-aarch64:' > {root}/usr/share/"
                    'register; exec "$@"')
        done = subprocess.run(["unshare", "-rm", "sh", "-c", register, "sh", build / program,
                               *arguments], capture_output=True, text=True, timeout=1200, cwd=BUILD,
                              env={**os.environ, "QEMU_LD_PREFIX": str(root), "QEMU_CPU": cpu})
        assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
        return done.stdout + done.stderr
    return emulate


@pytest.mark.smoke
def test_the_icrc_on_pmull_and_on_the_crc32_instructions(emulate):
    text = emulate("cortex-a72", "test/unit", "--filter", "icrc/*")
    assert "Failing: 0" in text and "Tested: 0" not in text and "not tested" not in text


@pytest.mark.smoke
def test_it_installs(emulate, tmp_path):
    output("meson", "install", "--no-rebuild", "-C", BUILD / "arm64/build", "--destdir", tmp_path)
    prefix = tmp_path / "usr/local"
    assert (prefix / "share/man/man1/uroce-serve.1").exists()
    libraries = [path for path in prefix.rglob("*.so*") if not path.is_symlink()]
    assert output("readelf", "-h", *libraries).count("AArch64") == len(libraries) == 7
    assert '"verified": true' in emulate("cortex-a72", prefix / "bin/uroce", "sim", "incast",
                                         "--ms", "1", "--json")


@pytest.mark.parametrize("program", ["unit", "services", "engine"])
def test_the_criterion_tests(emulate, program):
    assert "Failing: 0" in emulate("cortex-a76", f"test/{program}")
