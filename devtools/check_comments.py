# SPDX-License-Identifier: BSD-3-Clause
"""Holds that each public function has a complete Doxygen comment. Run from the top of the tree.

The comment must say what the function does, describe each parameter and the result, and give the
threading rule in a paragraph headed "@par Threads".
"""

import re
import sys
from typing import Any, Iterator

from clang import cindex  # it has no annotations: see setup.cfg

from headers import declarations

# Splits a comment into its summary, and then each heading and its text in turn.
HEADING = re.compile(r"@(param(?:\[[a-z,]+\])?\s+[\w.,]+|returns?\b|par .*)")


def sections(comment: str) -> dict[str, str]:
    """The text under each heading. The summary is under the empty one."""
    summary, *rest = HEADING.split(re.sub(r"(?m)^\s*/?\*+/?|\*/$", "", comment))
    found = {"": summary.strip()}
    for heading, text in zip(rest[::2], rest[1::2]):
        if heading.startswith("param"):
            found |= {f"param {name}": text.strip() for name in heading.split()[-1].split(",")}
        else:
            found[heading.strip().replace("returns", "return")] = text.strip()
    return found


def faults(function: Any) -> Iterator[str]:
    comment = function.raw_comment or ""
    if not comment.startswith("/**") or "@file" in comment:
        yield "has no Doxygen comment"
        return
    found = sections(comment)
    wanted = [f"param {argument.spelling}" for argument in function.get_arguments()]
    if function.type.is_function_variadic():
        wanted.append("param ...")
    if function.result_type.kind != cindex.TypeKind.VOID:
        wanted.append("return")
    if not found[""]:
        yield "does not say what it does"
    for heading in [*wanted, "par Threads"]:
        if not found.get(heading):
            yield f"lacks @{heading}"
    for heading in found:
        if heading.startswith(("param", "return")) and heading not in wanted:
            yield f"has @{heading}, which its declaration does not"


def main() -> int:
    found = [f"{header}:{node.location.line}: {node.spelling}() {fault}"
             for header, node in declarations() if node.kind == cindex.CursorKind.FUNCTION_DECL
             for fault in faults(node)]
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
