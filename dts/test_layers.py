# SPDX-License-Identifier: BSD-3-Clause
"""Each rule of devtools/check_layers.py can fail, on a small tree that otherwise passes."""

import sys

import pytest

from support import ROOT, run

ROWS = {
    "base": "pure :",
    "core": "pure neutral : base",
    "verbs": "uroce.h : core",
    "drivers": ": DPDK\n    base",
    "fabric": ": verbs",
    "rpc": "service uroce_rpc.h rpc/shared.h : fabric",
    "kv": "service : rpc",
    "apps/tool": ": kv",
    "apps/examples": "example : verbs",
}
FILES = {
    "include/uroce.h": "",
    "include/uroce_rpc.h": "",
    "lib/base/a.h": "#include <stdint.h>",
    "lib/core/a.h": '#include "base/a.h"\n/* No PSN, no time(). */ int f(void) { o->send(); }',
    "lib/verbs/a.h": '#include "core/a.h"',
    "drivers/a.h": '#include <rte_mbuf.h>\n#include "base/a.h"',
    "lib/fabric/a.h": '#include "uroce.h"',
    "lib/rpc/a.h": '#include "fabric/a.h"',
    "lib/rpc/shared.h": "",
    "lib/kv/a.h": '#include "uroce_rpc.h"\n#include "rpc/shared.h"',
    "apps/tool/a.h": '#include "kv/a.h"',
    "apps/tool/part/a.c": '#include "a.h"',
    "apps/examples/a.c": "#include <uroce.h>",
}


def check(tree, rows, files):
    table = "".join(f"{name} {row}\n" for name, row in {**ROWS, **rows}.items())
    for path, text in {**FILES, **files, "devtools/layers.txt": table}.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_text(text)
    done = run(sys.executable, ROOT / "devtools/check_layers.py", cwd=tree)
    assert done.returncode == bool(done.stderr)
    return done.stderr


def test_a_tree_that_keeps_the_rules_passes(tmp_path):
    assert check(tmp_path, {}, {}) == ""


@pytest.mark.parametrize("path, text, words", [
    ("lib/base/b.c", '#include "core/a.h"', "base may not use core"),
    ("lib/base/b.c", '#include "../core/a.h"', "base may not use core"),
    ("lib/verbs/b.c", '#include "base/a.h"', "verbs may not use base"),
    ("lib/verbs/b.c", "#include <uroce_rpc.h>", "verbs may not use rpc"),
    ("include/uroce.h", '#include "uroce_rpc.h"', "verbs may not use rpc"),
    ("lib/verbs/b.c", "#include <rte_mbuf.h>", "verbs may not use DPDK"),
    ("apps/tool/b.c", '#include "drivers/a.h"', "apps/tool may not use drivers"),
    ("lib/kv/b.c", '#include "apps/tool/a.h"', "kv may not use apps/tool"),
    ("lib/kv/b.c", '#include "rpc/a.h"', "private to rpc"),
    ("apps/examples/b.c", '#include "verbs/a.h"', "private to verbs"),
    ("lib/core/b.c", "#include <unistd.h>", "may not include unistd.h"),
    ("lib/core/b.c", "void f(void) { pthread_mutex_lock(&m); }", "may not call"),
    ("lib/core/b.c", "int f(void) { return qp->next_psn; }", "may not mention next_psn"),
    ("lib/core/b.c", "int x = UROCE_OPCODE_SEND;", "may not mention UROCE_OPCODE_SEND"),
    ("lib/other/a.c", "", "other has no place"),
    ("apps/other/a.c", "", "apps/other has no place"),
    ("include/uroce_other.h", "", "uroce_other.h has no place"),
])
def test_a_breach_in_a_file_is_named(path, text, words, tmp_path):
    fault, = check(tmp_path, {}, {path: text}).splitlines()
    assert fault.startswith(path) and words in fault


@pytest.mark.parametrize("name, row, words", [
    ("fabric", ": verbs base", "fabric lists base, and does not use it"),
    ("fabric", ": verbs DPDK", "fabric lists DPDK, and does not use it"),
    ("verbs", "uroce.h : core kv", "there is a cycle"),
    ("kv", "service : rpc verbs", "except through fabric"),
    ("base", "pure : DPDK", "base is pure, and may not use DPDK"),
    ("core", "pure : base drivers", "core is pure, and may not use drivers"),
    ("base", "prue :", "not a trait"),
    ("fabric", ": verbs other", "other, which has no row"),
    ("other", ":", "other has a row, and no source"),
])
def test_a_fault_in_the_table_is_named(name, row, words, tmp_path):
    assert words in check(tmp_path, {name: row}, {})
