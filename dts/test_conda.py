# SPDX-License-Identifier: BSD-3-Clause
"""conda-forge's builds. They bring the newest rdma-core, and find it by DT_RPATH."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import check_mpi

pytestmark = [pytest.mark.conda,
              pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")]


@pytest.fixture(scope="module")
def conda():
    with tempfile.TemporaryDirectory(prefix="uroce") as name:
        Path(name).chmod(0o755)
        subprocess.run(["micromamba", "create", "-qy", "-p", f"{name}/env", "--override-channels",
                        "-c", "conda-forge", "ucx", "openmpi", "libfabric", "rdma-core"],
                       check=True)
        yield Path(name, "env")


def test_ucx(served, conda):
    program = conda / "bin/ucx_perftest"
    text, packets = served.pair(str(program), f"{program} 127.0.0.1 -t tag_bw -s 65536 -n 200")
    assert "Final:" in text and packets >= 200 * 16


def test_open_mpi(served, conda):
    check_mpi(served, conda / "bin/mpicc", f"{conda}/bin/mpirun --oversubscribe", OMPI_CC="gcc")


@pytest.mark.parametrize("endpoint", ["msg", "rdm"])
def test_libfabric(served, conda, endpoint):
    """The package has no programs, so Debian's runs on its library."""
    env = f"env LD_LIBRARY_PATH={conda}/lib"
    assert f"{conda}/lib/libfabric" in served.job(f"{env} ldd /usr/bin/fi_pingpong")
    command = f"{env} fi_pingpong -e {endpoint} -c -I 10"
    text, packets = served.pair(command, f"{command} 192.0.2.1")
    assert "=10" in text and packets >= 2 * 10 * 256


def test_its_own_programs_and_vendor_libraries(served, conda):
    command = f"{conda}/bin/rping -V -C 50"
    assert served.pair(f"{command} -s", f"{command} -c -a 127.0.0.1")[1] >= 300
    # Debian's libibverbs is far older than these.
    libraries = f"{conda}/lib/libmlx5.so.1 {conda}/lib/libefa.so.1"
    assert "uroce0" in served.job(
        f"sh -c 'LD_BIND_NOW=1 LD_PRELOAD=\"$LD_PRELOAD {libraries}\" ibv_devices'")
