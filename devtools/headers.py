# SPDX-License-Identifier: BSD-3-Clause
"""Reads the public headers with libclang, for the checks of the API."""

import subprocess
import sys
from pathlib import Path
from typing import Any, Iterator

from clang import cindex  # it has no annotations: see setup.cfg


def output(*command: object) -> str:
    return subprocess.run([*map(str, command)], check=True, text=True,
                          stdout=subprocess.PIPE).stdout


def declarations() -> Iterator[tuple[Path, Any]]:
    """Each header of include/, with libclang's cursor for each thing that it declares."""
    builtins = output("clang", "-print-resource-dir").strip() + "/include"
    options = ["-Iinclude", "-isystem", builtins, "-std=c11",
               *output("pkg-config", "--cflags", "libibverbs").split()]
    for header in sorted(Path("include").glob("*.h")):
        unit = cindex.Index.create().parse(
            header, options, options=cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD)
        for diagnostic in unit.diagnostics:
            sys.exit(str(diagnostic))
        for node in unit.cursor.get_children():
            if str(node.location.file) == str(header):
                yield header, node
