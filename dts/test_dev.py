# SPDX-License-Identifier: BSD-3-Clause
"""What ./dev installs, on mock systems. test_roots.py has real ones."""

import shutil

import pytest

from support import ROOT, run

APT = """echo "$*" >> apt.log
case $* in *--simulate*) echo "$PLAN";; *install*) exit ${APT_STATUS:-0};; esac"""


@pytest.fixture
def need(tmp_path):
    for tool in "grep", "sed", "xargs", "echo", "env", "pkg-config":
        (tmp_path / tool).symlink_to(shutil.which(tool))
    for name, script in ("apt-get", APT), ("dpkg-query", "exit 1"), ("sudo", 'exec "$@"'):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "apt.log").touch()

    def need(packages, status=0, **env):
        done = run("/bin/bash", "-euc", f'die() {{ echo "$*" >&2; exit 1; }}\n'
                   f"source {ROOT}/devtools/need.sh; need {packages}", cwd=tmp_path,
                   env={"PATH": str(tmp_path), "PKG_CONFIG_LIBDIR": str(tmp_path), **env})
        assert done.returncode == status, done.stderr
        return done.stderr, (tmp_path / "apt.log").read_text()
    return need


def provide(directory, module, version):
    (directory / f"{module}.pc").write_text(f"Name: a\nDescription: a\nVersion: {version}\n")


def test_a_vendors_dpdk_and_rdma_core_are_used_as_they_are(need, tmp_path):
    provide(tmp_path, "libdpdk", "22.11.2410")
    provide(tmp_path, "libibverbs", "1.14")
    _, log = need("libdpdk-dev dpdk-dev libibverbs-dev libisal-dev libisal-dev")
    assert log.endswith("--no-remove libisal-dev\n") and "dpdk" not in log


def test_a_dpdk_that_is_too_old_does_not_count(need, tmp_path):
    provide(tmp_path, "libdpdk", "21.11")
    assert need("libdpdk-dev")[1].endswith("libdpdk-dev\n")
    (tmp_path / "dpkg-query").write_text("#!/bin/sh\necho installed\n")
    assert "too old" in need("libdpdk-dev", 1)[0]


@pytest.mark.parametrize("plan", ["Inst libibverbs1 [2410mlnx54] (50.0 Ubuntu)",
                                  "Remv mlnx-dpdk [22.11]"])
def test_it_stops_before_apt_would_replace_them(need, plan):
    errors, log = need("libpcap-dev", 1, PLAN=f"Inst libpcap-dev (1.10)\n{plan}")
    assert f"would replace {plan.split()[1]}," in errors and " -y " not in log


def test_what_cannot_be_installed_is_named_with_the_command(need):
    assert "run: apt-get install libisal-dev spin" in need("libisal-dev spin", 1, APT_STATUS="1")[0]


def test_with_no_apt_it_lists_what_is_needed(need, tmp_path):
    (tmp_path / "apt-get").unlink()
    provide(tmp_path, "inih", "55")
    errors, _ = need("meson libdpdk-dev libinih-dev", 1)
    assert errors.splitlines()[1:] == ["  meson", "  libdpdk >= 22.11 (with headers)"]
    assert "tshark" in need("libinih-dev tshark")[0]
