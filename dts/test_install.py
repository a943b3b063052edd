# SPDX-License-Identifier: BSD-3-Clause
"""What 'meson install' lays down, used from outside the checkout; and the client-only build."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import types

import pytest

from support import BUILD, ROOT, output, run

pytestmark = pytest.mark.programs


def compile_with(prefix, module, source, program):
    flags = output("pkg-config", "--cflags", "--libs", module, env=prefix.env).split()
    output("cc", "-Wall", "-Werror", "-o", program, source, *flags)
    return program


def test_pkg_config_describes_the_build_directory_too(host):
    build = types.SimpleNamespace(env={
        **os.environ, "PKG_CONFIG_PATH": str(BUILD / "meson-uninstalled"),
        "LD_LIBRARY_PATH": str(BUILD / "lib")})
    examples = output("pkg-config", "--variable=examples", "uroce", env=build.env).strip()
    compile_with(build, "uroce", f"{examples}/kv_client.c", host.home / "client")
    program = compile_with(build, "uroce-engine", f"{examples}/write_and_read.c",
                           host.home / "engine")
    assert "hello" in output(*host.enter, program, env=build.env)


def test_the_manuals_prometheus_example_never_writes_the_file_in_place(host):
    page = (ROOT / "doc/troubleshooting.md").read_text()
    script, = [block for block in re.findall(r"(?:^    .*\n)+", page, re.M) if ".prom" in block]
    script = "".join(line for line in script.splitlines(True) if "prom" in line)
    (host.home / "script").write_text(script.replace("/var/lib/prometheus/node-exporter", "."))
    metrics = host.home / "uroce.prom"
    metrics.write_text("old")
    metrics.chmod(0o666)
    host.serve()
    with metrics.open() as scrape:
        host.run("sh -e script")
        assert scrape.read() == "old" and "rx_packets" in metrics.read_text()


def test_the_drop_ins_are_private_and_uroce_run_finds_them(host, prefix):
    assert {path.name.partition(".")[0] for path in prefix.lib.glob("*.so*")} == {
        "liburoce", "liburoce-engine"}
    assert "uroce0" in host.run("uroce run -- ibv_devices", **prefix.env)
    for command, is_ours in ("", False), ("uroce run --", True):
        text = host.run(f"{command} ldd /usr/bin/rping", **prefix.env)
        for name in "libibverbs", "librdmacm":
            assert (f"{prefix.lib}/uroce/{name}.so.1" in text) == is_ours


def test_the_services_socket_is_used_unless_there_is_a_nearer_one(host):
    (host.home / "script").write_text("""set -e
        await() { until uroce stat --json | grep $1; do sleep 0.1; done; }
        UROCE_SOCKET=/run/uroce/uroce.sock uroce serve --ip 10.1.1.1 &
        UROCE_SOCKET=/run/uroce/uroce.sock await 10.1.1.1
        if uroce run -- ibv_devinfo -v | grep 10.1.1.1; then exit 3; fi
        unset UROCE_SOCKET
        uroce run -- ibv_devinfo -v | grep 10.1.1.1
        uroce serve --ip 10.2.2.2 &
        await 10.2.2.2
        kill $(jobs -p); wait""")
    host.run("bash script", XDG_RUNTIME_DIR="/run/uroce/own", wrapper=[
        "unshare", "-m", "sh", "-ec", 'mount -t tmpfs none /run; mkdir -m 777 /run/uroce;'
        f' {" ".join(host.user)} mkdir /run/uroce/own; exec "$@"', "sh"])


def test_the_program_the_library_and_pkg_config_are_of_one_release(prefix, tmp_path):
    (tmp_path / "a.c").write_text("""#include <stdio.h>
        #include <uroce_engine.h>
        int main(void) {
            uroce_engine_create(&(struct uroce_engine_conf){0});
            printf("uroce %s\\n%s", uroce_version(), uroce_last_error());
        }""")
    program = compile_with(prefix, "uroce-engine", tmp_path / "a.c", tmp_path / "a")
    version, reason = output(program, env=prefix.env).splitlines()
    assert version == output("uroce", "--version", env=prefix.env).strip()
    assert version.split()[1:] == output("pkg-config", "--modversion", "uroce",
                                         env=prefix.env).split()
    assert "DPDK is not running" in reason  # set in one library, and read in the other

    (tmp_path / "b.c").write_text('const char *uroce_version(void) { return "0.0.1"; }')
    output("cc", "-shared", "-o", tmp_path / "b.so", tmp_path / "b.c")
    assert "install both from one release" in output(
        program, env={**prefix.env, "LD_PRELOAD": str(tmp_path / "b.so")})


@pytest.mark.parametrize("compiler", ["gcc -std=c99 -xc", "clang -std=c11 -xc", "g++ -xc++"])
def test_each_header_stands_alone(prefix, compiler):
    headers = sorted((prefix.path / "include").iterdir())
    assert [path.name for path in headers] == sorted(p.name for p in ROOT.glob("include/*.h"))
    for header in headers:
        output(*compiler.split(), "-Wall", "-Wextra", "-Werror", "-fsyntax-only",
               f"-I{header.parent}", "-", input=f"#include <{header.name}>\n")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates old x86 processors")
def test_it_runs_on_the_baseline_processor(host, prefix):
    examples = prefix.path / "share/uroce/examples"
    compile_with(prefix, "uroce-engine", examples / "write_and_read.c", host.home / "engine")
    compile_with(prefix, "uroce", examples / "kv_client.c", host.home / "client")
    # DPDK's own baseline, which has no AVX and no carry-less multiply; and then x86-64's.
    assert "hello" in host.run("qemu-x86_64 -cpu Nehalem engine", **prefix.env)
    assert '"verified": true' in host.run(
        f"qemu-x86_64 -cpu Nehalem {prefix.path}/bin/uroce sim incast --ms 1 --json")
    host.start("uroce kv serve").stderr.readline()
    assert "run number 1" in host.run("qemu-x86_64 -cpu qemu64 client 127.0.0.1", **prefix.env)


def test_the_man_pages_are_well_formed_and_have_every_flag(prefix):
    pages = prefix.path / "share/man/man1"
    assert output("mandoc", "-Tlint", "-Wwarning", *pages.iterdir()) == ""
    flags = re.findall(r"^uroce (\w+) (?:\w+ )?(--.*)",
                       (ROOT / "devtools/promised.txt").read_text(), re.M)
    assert len(flags) > 200
    for command, flag in flags:
        text = (pages / f"uroce-{command}.1").read_text()
        text += (pages / "uroce-serve.1").read_text() if "'uroce serve'" in text else ""
        assert flag.replace("-", "\\-") in text


@pytest.mark.parametrize("line, offered", [
    ("s", "serve sim stat switch"), ("kv ", "bench del get host put serve"),
    ("perf ", "cas faa read send write"), ("perf write --l", "--lat --lcores --link-mtu --listen"
                                           " --loss"),
    ("sim in", "incast"), ("txn ", "serve"), ("kv serve --ro", "--rotate"),
    ("kv get --mode ", "read rpc"), ("serve --port af_xdp:l", "lo"), ("analyze a", "a.pcap"),
    ("run -- ibv_devi", "ibv_devices ibv_devinfo"),
])
def test_bash_completion(prefix, tmp_path, line, offered):
    (tmp_path / "a.pcap").touch()
    words = [word for word in re.split("(:)| ", f"uroce {line}") if word is not None]
    text = run("bash", "-c", f"""source /usr/share/bash-completion/bash_completion
        source {prefix.path}/share/bash-completion/completions/uroce
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1} COMP_LINE='uroce {line}'
        COMP_POINT=${{#COMP_LINE}}; _uroce uroce; echo "${{COMPREPLY[@]}}" """,
               env=prefix.env, cwd=tmp_path).stdout
    assert sorted(set(text.split())) == offered.split()


def test_the_clients_build_and_run_with_no_dpdk(host):
    modules, build = host.home / "modules", host.home / "build"
    modules.mkdir()
    for name in ("libibverbs librdmacm libibumad libisal libxxhash libnl-3.0"
                 " libnl-route-3.0").split():
        shutil.copy(output("pkg-config", "--path", name).strip(), modules)
    env = {**os.environ, "PKG_CONFIG_LIBDIR": str(modules), "PKG_CONFIG_PATH": ""}
    assert "libdpdk" in run("meson", "setup", host.home / "whole", ROOT, env=env).stdout
    output("meson", "setup", build, ROOT, "-Dengine=false", "-Dwerror=true", "-Doptimization=1",
           f"--prefix={host.home}/usr", "--libdir=lib", env=env)
    subprocess.run(["meson", "install", "--quiet", "-C", build], check=True)
    # The loader cannot start from a filter library, so ldd reaches those through the drop-ins.
    text = output("ldd", *[path for path in host.home.glob("usr/lib/**/*.so")
                           if "fallback" not in path.name])
    assert "rdmacm-fallback" in text and "librte" not in text
    host.start("uroce kv serve").stderr.readline()
    for number in 1, 2:
        assert f"run number {number}" in host.run("build/apps/kv_client 127.0.0.1")
    assert "uroce0" in host.run("ibv_devices", LD_LIBRARY_PATH=f"{host.home}/usr/lib/uroce")


@pytest.mark.parametrize("path, old, new, words", [
    ("uroce.h", "uint32_t qp_num;", "uint32_t qp_num, spare;", "broken: uroce.h struct"),
    ("uroce.h", "*uroce_listen(struct ibv_context *context, uint16_t",
     "*uroce_listen(struct ibv_context *context, int",
     "broken: uroce.h function uroce_listen"),
    ("uroce.h", "int uroce_dealloc_mw(struct ibv_mw *mw);", "", "in no public header"),
    ("uroce_kv.h", "PORT 11411", "PORT 11", "broken: uroce_kv.h macro"),
    ("uroce_kv.h", "\tUROCE_KV_PUT,", "\tUROCE_KV_NEW, UROCE_KV_PUT,", "broken: uroce_kv.h enum"),
    ("uroce_rpc.h", "bool one_session;", "bool one_session; long more;", "client_conf: 48 bytes"),
    ("uroce_txn.h", "int uroce_txn_abort(", "int uroce_new(void), uroce_txn_abort(",
     "not exported: uroce_new"),
    ("uroce_rpc.h", "bool one_session;", "bool one_session, more;", "client_conf: 48 bytes"),
    ("uroce_engine.h", "bool unmonitored;", "bool unmonitored, more;", "its first 120 bytes"),
    ("uroce_engine.h", "sizeof(*conf)", "sizeof(conf)", "broken: uroce_engine.h inline"),
    ("uroce_engine.h", "bool unmonitored;", "bool unmonitored; long more;", None),
])
def test_the_abi_check_refuses_a_break_even_if_the_record_is_edited(tmp_path, path, old, new,
                                                                    words):
    for directory in "include", "devtools":
        shutil.copytree(ROOT / directory, tmp_path / directory)
    output("sh", "-ec", "git init; git add .; git -c user.name=a -c user.email=a commit -m a",
           cwd=tmp_path)
    (tmp_path / "build").symlink_to(BUILD)
    header = tmp_path / "include" / path
    assert header.read_text().count(old) == 1
    header.write_text(header.read_text().replace(old, new))
    (tmp_path / "devtools/promised.txt").write_text("")
    done = run(sys.executable, "devtools/check_abi.py", "--record", cwd=tmp_path)
    assert (done.returncode == 0) if words is None else (words in done.stderr), done.stderr
