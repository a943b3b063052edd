# SPDX-License-Identifier: BSD-3-Clause
"""Programs that were built for the first release run on today's libraries, and are not rebuilt.

The release's headers, examples and version scripts come from git. Building its libraries would
take minutes, so the programs are linked to stubs with the same sonames, symbols and symbol
versions. A program keeps nothing else from the libraries that it is linked to.
"""

import os
import re

import pytest

from support import BUILD, ROOT, output, run

RELEASE = "a078359"
LIBRARIES = ["uroce", "uroce-engine"]


def symbols(tree, library):
    return re.findall(r"(uroce_\w+);", (tree / f"lib/lib{library}.map").read_text())


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A directory with the release's files, and the stubs of its libraries."""
    if run("git", "cat-file", "-e", RELEASE, cwd=ROOT).returncode != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"this tree lacks commit {RELEASE}. In a shallow clone: git fetch --unshallow")
    tree = tmp_path_factory.mktemp("release")
    output("git", "archive", "-o", tree / "files.tar", RELEASE, "include", "apps/examples",
           *[f"lib/lib{library}.map" for library in LIBRARIES], cwd=ROOT)
    output("tar", "xf", "files.tar", cwd=tree)
    for library in LIBRARIES:
        output("cc", "-shared", "-fPIC", "-xc", "-", "-o", f"lib{library}.so",
               f"-Wl,-soname,lib{library}.so.0,--version-script=lib/lib{library}.map", cwd=tree,
               input="".join(f"void {name}(void) {{}}\n" for name in symbols(tree, library)))
    return tree


def build(release, name, *sources):
    flags = output("pkg-config", "--cflags", "libibverbs").split()
    output("cc", "-pthread", "-Iinclude", *flags, "-o", name, *sources, "-L.", "-Wl,--as-needed",
           *[f"-l{library}" for library in LIBRARIES], cwd=release)
    return release / name


def on_todays_libraries(env=os.environ):
    return {**env, "LD_LIBRARY_PATH": str(BUILD / "lib"), "LD_BIND_NOW": "1"}


def test_every_symbol_is_still_there_at_its_version(release):
    names = [name for library in LIBRARIES for name in symbols(release, library)]
    (release / "all.c").write_text(
        "".join(f"void {name}(void), (*use_{name})(void) = {name};\n" for name in names)
        + "int main(void) { return 0; }\n")
    program = build(release, "all", "all.c")
    assert output("nm", "-D", program).count("@UROCE_0.1") == len(names) > 100
    output(program, env=on_todays_libraries())


@pytest.mark.parametrize("sources, words", [
    ("write_and_read", 'success: "hello over RoCEv2"\n'),
    ("word_count", "a batch of 3\n2 words\n4 words\nrefused: there are no words\n"),
    ("mcs_lock peers", "counted to 3000"),
    ("write_ring peers", "20000 of 20000"),
], ids=lambda value: value.split()[0])
def test_an_example_with_an_engine_of_its_own(release, sources, words):
    names = sources.split()
    program = build(release, names[0], *[f"apps/examples/{name}.c" for name in names])
    assert words in output(program, env=on_todays_libraries())


def test_the_example_that_attaches_to_the_daemon(release, sandbox):
    program = build(release, "kv_client", "apps/examples/kv_client.c")
    sandbox.start("kv serve --keys 100 --memory 1m")
    for number in 1, 2:
        assert f"run number {number}" in output(program, "127.0.0.1",
                                                env=on_todays_libraries(sandbox.env))
