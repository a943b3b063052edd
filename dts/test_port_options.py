# SPDX-License-Identifier: BSD-3-Clause
"""The options that say where an engine runs: what is overridden or left out is never silent."""

import os

import pytest

from support import UROCE, output, run


def warnings(tmp_path, command, text=""):
    (tmp_path / "a.ini").write_text(text)
    (tmp_path / "b.ini").write_text("port = ring:b\n")
    done = run(UROCE, *command.split(), cwd=tmp_path)
    return [line.partition(": ")[2] for line in done.stderr.splitlines() if "warning" in line]


@pytest.mark.parametrize("command, text, expected", [
    ("doctor --port memif --port local", "", "warning: --port takes one value, so 'local'"
                                             " replaces 'memif'"),
    ("doctor --dscp 1 --priority 2 --dscp 3", "", "warning: --dscp takes one value, so '3'"
                                                  " replaces '1'"),
    ("doctor --rpg_gd 12 --cc none --rpg_gd 13", "", "warning: --rpg_gd takes one value, so '13'"
                                                     " replaces '12'"),
    ("doctor --config a.ini", "port = memif\n[Serve]\nPORT = local\n",
     "a.ini:3: warning: port takes one value, so 'local' replaces 'memif'"),
    ("kv serve --config a.ini --keys 0", "[kv]\ntap = a\n[serve]\ntap = b\n[kv]\ntap = c\n",
     "a.ini:6: warning: tap takes one value, so 'c' replaces 'a'"),
])
def test_a_second_value_in_one_place_gets_a_warning(tmp_path, command, text, expected):
    assert warnings(tmp_path, command, text) == [expected]


@pytest.mark.parametrize("command, text", [
    ("doctor --port local --config a.ini", "port = memif\n"),
    ("doctor --config a.ini --config b.ini", "port = memif\n"),
    ("doctor --port local --port local --ip 10.0.0.1 --ip 10.0.0.2", ""),
    ("kv serve --config a.ini --keys 0", "[serve]\ntap = a\n[kv]\ntap = b\n[kv serve]\ntap = c\n"),
])
def test_overriding_another_place_gets_none(tmp_path, command, text):
    assert warnings(tmp_path, command, text) == []


def test_the_hosts_addresses_that_do_not_fit_get_a_warning(host):
    host.sh("for end in d0 d1; do ip link set $end down; done;"
            "for n in $(seq 2 17); do ip address add 192.0.2.$n/24 dev d0; done")
    daemon = host.serve()
    assert " 192.0.2.14;" in daemon.banner
    host.stop(daemon)
    assert b"lacks 3 of the host's, from 192.0.2.15 on" in daemon.stderr.read()


@pytest.fixture(scope="module")
def guarded_inih(tmp_path_factory):
    """inih, but with a line's buffer just before a page that cannot be read."""
    path = tmp_path_factory.mktemp("inih") / "guard.so"
    output("cc", "-shared", "-fPIC", "-o", path, "-xc", "-", input="""
        #include <sys/mman.h>
        #include <unistd.h>
        int ini_parse_stream(char *(*read_line)(char *, int, void *), void *stream) {
            long page = getpagesize();
            char *end = (char *)mmap(0, 2 * page, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
            mprotect(end, page, PROT_NONE);
            while (read_line(end - 200, 200, stream))
                continue;
            return 0;
        }""")
    return path


@pytest.mark.parametrize("content, status, words", [
    (b"#" * 198 + b"\n", 0, ""),
    (b"#" * 300 + b"\n", 2, "a.ini:1: a line is at most 197 bytes"),
    (b"# comment\r" * 30, 2, "a.ini:1: lines end in LF or CRLF"),
    ("port = local\n".encode("utf-32-le"), 2, "a.ini:1: the file is not UTF-8"),
], ids=["full", "longer", "cr", "utf-32"])
def test_a_line_is_read_within_its_buffer(tmp_path, guarded_inih, content, status, words):
    (tmp_path / "a.ini").write_bytes(content)
    done = run(UROCE, "doctor", "--config", "a.ini", cwd=tmp_path,
               env={**os.environ, "LD_PRELOAD": str(guarded_inih)})
    assert done.returncode == status and words in done.stderr
