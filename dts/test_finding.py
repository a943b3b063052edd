# SPDX-License-Identifier: BSD-3-Clause
"""A program finds the device however it was built, and a run that did not use it says so."""

import re
import shutil
from pathlib import Path

import pytest

from support import BUILD, IS_ROOT, output, wait_until

DEVICE = "/sys/class/infiniband/uroce0"
PORT = f"{DEVICE}/ports/1"
PYTHON = "/usr/bin/python3 -c"
LISTS = """#include <infiniband/verbs.h>
#include <stdio.h>
int main(void) { return puts(ibv_get_device_name(*ibv_get_device_list(NULL))) < 0; }"""


def system_library(name):
    return next(Path("/usr/lib").glob(f"*/{name}"))


def build(host, name, source, *options):
    output("cc", "-xc", "-", "-o", name, "-xnone", *options, input=source, cwd=host.home)
    return f"./{name}"


@pytest.fixture
def bundle(host):
    """A directory with a copy of rdma-core's library."""
    (host.home / "lib").mkdir()
    return Path(shutil.copy(system_library("libibverbs.so.1"), host.home / "lib"))


def test_by_rpath_or_behind_a_wrapper(host, bundle):
    program = build(host, "lists", LISTS, bundle, f"-Wl,--disable-new-dtags,-rpath,{bundle.parent}")
    assert host.job(program) == "uroce0\n"
    program = build(host, "lists", LISTS, "-libverbs")
    for wrapper in f"LD_LIBRARY_PATH={bundle.parent}", "-u LD_LIBRARY_PATH", "-u LD_PRELOAD":
        assert host.job(f"env {wrapper} {program}") == "uroce0\n"


def test_a_build_that_runs_under_uroce_links_a_vendors_library(host):
    (host.home / "empty.c").write_text("int main(void) { return 0; }")
    host.job("cc empty.c -Wl,--no-as-needed -lmlx5")
    host.job("./a.out")


def test_by_dlopen_of_any_path(host, bundle):
    renamed = shutil.copy(bundle, bundle.with_name("libibverbs-0123abcd.so.1.14"))
    for path in "libibverbs.so.1", "libibverbs.so", bundle, renamed:
        assert host.job(f"""{PYTHON} 'from ctypes import *; count = c_int()
CDLL("{path}").ibv_get_device_list(byref(count)); print(count.value)'""") == "1\n"


@pytest.mark.parametrize("name", ["libibverbs.so.1", "librdmacm.so.1"])
def test_every_name_and_version_of_debians_library_is_ours_too(name):
    def exports(path):
        return set(re.findall(r" [^UwA] (\w+(?:@@\S+)?)$", output("nm", "-D", path), re.M))

    ours = (exports(BUILD / "apps/preload/liburoce-preload.so")
            | exports(BUILD / "apps/liburoce-ibverbs-fallback.so"))
    theirs = exports(system_library(name))
    assert len(theirs) > 60
    assert {each for each in theirs - ours if each.partition("@")[0] not in ours} == set()
    assert "rte_" not in output("objdump", "-p", BUILD / "apps/preload/liburoce-preload.so")


def built_for(host, symbol, version):
    """A program that lists the devices, and also needs that symbol of some future rdma-core."""
    (host.home / "versions").write_text(
        f"IBVERBS_1.1 {{ ibv_get_device_*; }}; {version} {{ {symbol}; }};")
    stub = build(host, "stub", "".join(f"void {name}(void) {{}}" for name in [
        symbol, "ibv_get_device_list", "ibv_get_device_name"]), "-shared", "-fPIC",
        "-Wl,-soname,libibverbs.so.1,--version-script=versions")
    return build(host, "future", f"{LISTS}\nvoid {symbol}(void), (*use)(void) = {symbol};", stub)


def test_a_release_that_we_have_never_seen(host):
    for symbol in "verbs_register_driver_99", "ibv_cmd_create_qp":
        assert host.job(built_for(host, symbol, "IBVERBS_PRIVATE_99")) == "uroce0\n"
    text = host.job(built_for(host, "ibv_teleport", "IBVERBS_1.40"), status=127)
    assert "ibv_teleport" in text and "LD_LIBRARY_PATH" in text


def test_a_program_that_cannot_be_reached_is_named_before_it_starts(host):
    source = '#include <stdio.h>\nint main(void) { fputs("ran", stderr); }'
    assert re.fullmatch("uroce run: warning: .* is statically linked.*\nran",
                        host.job(build(host, "static", source, "-static")))
    if IS_ROOT:
        (host.home / build(host, "setuid", source)).chmod(0o4755)
        assert re.fullmatch(".* is set-user-ID.*\nran", host.job("./setuid"))


def test_sysfs_by_the_shell_and_by_python(served):
    text = served.job(f"sh -ec 'cd {PORT}; cat state rate link_layer gids/0 pkeys/0"
                      " gid_attrs/*/0; ls /sys/class/infiniband /dev/infiniband/uverbs*;"
                      " cat /sys/class/infiniband_verbs/uverbs*/ibdev'")
    assert re.fullmatch(
        r"4: ACTIVE\n\d+ Gb/sec .*\nEthernet\n(0000:){5}ffff:7f00:0001\n0xffff\nlo\nRoCE v2\n"
        r"/dev/infiniband/uverbs\d+\n\n/sys/class/infiniband:\nuroce0\nuroce0\n", text), text
    assert served.job(f"""{PYTHON} 'import glob, os
print(os.path.basename(os.readlink("{DEVICE}")), os.path.isdir("{PORT}"),
      sorted({{open(at).read() for at in glob.glob("{PORT}/gid_attrs/ndevs/*")}} - {{"d1\\n"}}))'
""") == "uroce0 True ['d0\\n', 'lo\\n']\n"


def test_sysfs_by_an_older_glibcs_calls(served):
    version = re.search(r"__xstat@+(\S+)", output("nm", "-D", system_library("libc.so.6")))[1]
    served.job(build(served, "old", f"""#include <sys/stat.h>
        int old_stat(int, const char *, struct stat *);
        __asm__(".symver old_stat, __xstat@{version}");
        int main(void) {{ struct stat status; return old_stat(0, "{PORT}/state", &status); }}"""))


def test_the_counters_are_live(served):
    def read(name):
        return int(served.job(f"cat {PORT}/{name}"))

    assert read("counters/port_rcv_packets") == read("hw_counters/out_of_sequence") == 0
    served.job("features domains")
    wait_until(lambda: read("counters/port_rcv_packets") == served.packets() > 0)


@pytest.mark.programs
def test_the_tools_that_read_sysfs_show_the_device(served):
    assert re.search("CA 'uroce0'.*State: Active.*Ethernet", served.job("ibstat"), re.S)
    assert re.search("'uroce0' port 1.*4: ACTIVE", served.job("ibstatus"), re.S)
    assert 'OpenFabrics "uroce0"' in served.job("lstopo-no-graphics --whole-io")


@pytest.mark.skipif(not IS_ROOT, reason="only root has rights to drop")
def test_a_service_may_drop_root_before_it_opens_the_device(host):
    host.user = []
    host.run("uroce run --expect-traffic -- setpriv --reuid 65534 --regid 65534 --clear-groups"
             " features domains")


@pytest.mark.parametrize("command, status, words", [
    ("features domains", 0, None),
    ("sh -c 'sh -c \"features domains\"; true'", 0, None),
    ("uroce run -- features domains", 0, None),
    ("true", 1, "true opened no RDMA device"),
    ("mistakes inlines-much", 1, "mistakes opened the device, but sent no packet"),
    ("sh -c 'exit 7'", 7, "opened no RDMA device"),
])
def test_expect_traffic(served, command, status, words):
    served.job("features domains")  # another run's packets do not count
    text = served.run(f"uroce run --expect-traffic -- {command}", status)
    assert words in text if words else text == ""


def test_only_a_terminal_is_told_of_an_idle_run(host):
    def on_terminal(command):
        return host.run(f"""{PYTHON} 'import pty; pty.spawn("uroce run -- {command}".split())'""")

    assert host.job("true") == on_terminal("features domains") == ""
    assert re.fullmatch("uroce run: true opened no RDMA device.*\n", on_terminal("true"))


def test_on_a_terminal_the_run_stops_when_its_program_does(host):
    assert host.run(f"""{PYTHON} 'import os, pty, signal
pid, _ = pty.fork()
if pid == 0:
    os.execlp("uroce", "uroce", "run", "--", "sh", "-c", "kill -STOP $$; exit 5")
print(os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1]))
os.killpg(pid, signal.SIGCONT)
print(os.WEXITSTATUS(os.waitpid(pid, 0)[1]))'""") == "True\n5\n"


def test_the_help_lists_each_variable_that_is_set_and_the_users_own_stay(host):
    def variables(prefix, **env):
        return set(host.run(f"{prefix} env", **env).splitlines())

    added = {each for each in variables("uroce run --") - variables("")
             if not each.startswith(("LD_", "UROCE_", "ASAN_"))}
    assert added == set(re.findall(r"(?<= )[A-Z]+_\w+=\S+", host.run("uroce run --help")))
    assert "UCX_TLS=all" in variables("uroce run --", UCX_TLS="all") and len(added) > 3
