# SPDX-License-Identifier: BSD-3-Clause
"""Each rule of devtools/check_comments.py can fail, on a header that otherwise passes."""

import sys

import pytest

from support import ROOT, run

pytestmark = pytest.mark.programs

HEADER = """/** @file */

/**
 * Adds.
 *
 * @param a
 *   One term.
 * @param[in] b The other.
 * @return
 *   The sum.
 * @par Threads
 *   Any thread.
 */
int uroce_add(int a, int b);
"""


@pytest.mark.parametrize("old, new, words", [
    ("", "", None),
    ("/**\n * Adds", "/*\n * Adds", "has no Doxygen comment"),
    (";\n", ";\nvoid uroce_other(void);\n", "uroce_other() has no Doxygen comment"),
    ("Adds.", "", "does not say what it does"),
    ("int b", "int b, int c", "lacks @param c"),
    ("int b", "int b, ...", "lacks @param ..."),
    ("One term.", "", "lacks @param a"),
    (", int b", "", "has @param b"),
    ("@return", "", "lacks @return"),
    ("int uroce_add", "void uroce_add", "has @return"),
    ("@par Threads", "@par Errors", "lacks @par Threads"),
    ("Any thread.", "", "lacks @par Threads"),
])
def test_an_incomplete_comment_is_named(old, new, words, tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/a.h").write_text(HEADER.replace(old, new))
    done = run(sys.executable, ROOT / "devtools/check_comments.py", cwd=tmp_path)
    assert done.returncode == len(done.stderr.splitlines()) == bool(words), done.stderr
    assert (words or "") in done.stderr
