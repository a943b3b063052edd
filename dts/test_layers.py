# SPDX-License-Identifier: BSD-3-Clause
"""The layering check can fail."""

import sys

import pytest

from support import ROOT, run


@pytest.mark.parametrize("path, text, words", [
    ("lib/wire/a.c", '#include "transport/qp.h"', "comes after"),
    ("lib/verbs/a.c", "#include <rte_mbuf.h>", "DPDK"),
    ("lib/transport/a.c", "#include <unistd.h>", "may not include"),
    ("lib/device/a.c", "void f(void) { pthread_mutex_lock(&m); }", "may not call"),
    ("lib/kv/a.c", '#include "verbs/objects.h"', "except through fabric"),
    ("lib/other/a.c", "", "no place"),
])
def test_a_breach_is_named(path, text, words, tmp_path):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(text)
    done = run(sys.executable, ROOT / "devtools/check_layers.py", cwd=tmp_path)
    assert done.returncode == 1 and words in done.stderr
