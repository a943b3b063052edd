# SPDX-License-Identifier: BSD-3-Clause
"""Holds that what programs are written against only grows. Run from the top of a built tree.

devtools/promised.txt has a line for each fact of the public headers, the shared libraries and the
command line. Every line that it has, or had in any commit, must still hold. --record adds the new.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Iterator

from clang import cindex  # it has no annotations: see setup.cfg

from headers import declarations, output

RECORD = Path("devtools/promised.txt")
LIBRARIES = ["lib/liburoce.so.0", "lib/liburoce-engine.so.0"]
# Each drop-in defines only versions. These hold its symbols.
DROP_INS = ["apps/libibverbs.so.1", "apps/librdmacm.so.1"]
BEHIND_DROP_INS = ["apps/preload/liburoce-preload.so", "apps/liburoce-ibverbs-fallback.so"]
# These may gain members at the end: the library allocates the first kind, and is told the size of
# the second.
ALLOCATED = re.compile(r"uroce_(fabric|fabric_ops|lookup|rpc_request|\w+_stats)")
SIZED = {"uroce_engine_conf"}


def members(node: Any) -> Iterator[str]:
    """The count of members keeps new ones out of padding, which an older program leaves unset."""
    name, size, fields = node.spelling, node.type.get_size(), [*node.type.get_fields()]
    offsets = [field.get_field_offsetof() // 8 for field in fields]
    if name in SIZED:
        yield from (f"its first {end} bytes have {sum(at < end for at in offsets)} members"
                    for end in range(8, size + 1, 8))
    elif not ALLOCATED.fullmatch(name):
        yield f"{size} bytes, {len(fields)} members"
    yield from (f"{field.spelling} at {at}, {field.type.spelling}"
                for field, at in zip(fields, offsets))


def declared(node: Any) -> Iterator[str]:
    kind, name = node.kind, node.spelling
    if kind == cindex.CursorKind.FUNCTION_DECL:
        if node.is_definition():
            yield f"inline {name}: " + " ".join(token.spelling for token in node.get_tokens())
        else:
            yield f"function {name}: {node.type.spelling}"
    elif kind == cindex.CursorKind.TYPEDEF_DECL:
        yield f"typedef {name}: {node.underlying_typedef_type.spelling}"
    elif kind == cindex.CursorKind.ENUM_DECL:
        yield from (f"enum {name}: {each.spelling} = {each.enum_value}"
                    for each in node.get_children())
    elif kind == cindex.CursorKind.STRUCT_DECL and node.is_definition():
        yield from (f"struct {name}: {fact}" for fact in members(node))
    elif kind == cindex.CursorKind.MACRO_DEFINITION and not name.endswith("_H"):
        yield f"macro {name}: " + "".join(token.spelling for token in [*node.get_tokens()][1:])


def in_headers() -> Iterator[str]:
    for header, node in declarations():
        # libclang's spelling of _Bool depends on its release.
        yield from (f"{header.name} {fact}".replace("_Bool", "bool") for fact in declared(node))


def help_texts(command: str) -> dict[str, str]:
    """The --help of a command and of its subcommands, which it lists or has in its usage."""
    text = output("build/uroce", *command.split(), "--help")
    if not text.startswith(f"Usage: uroce {command}"):
        return {}  # the last word was an operand, such as a scenario of 'uroce sim'
    texts = {command: text}
    for word in {*re.findall(r"^  ([a-z]+)  ", text, re.M),
                 *re.findall(rf"^ +uroce {command} ([a-z]+) ", text, re.M)}:
        texts |= help_texts(f"{command} {word}".strip())
    return texts


def is_taken(command: str, flag: str) -> bool:
    """The parser is asked, since a help text also names the flags of other commands."""
    errors = subprocess.run(["build/uroce", *command.split(), f"{flag}=?", "--help"], text=True,
                            capture_output=True).stderr
    return "is not an option" not in errors


def defined(library: str, kinds: str = "[^UwA]") -> set[str]:
    """The names, with their versions. Those of kind A are the versions themselves."""
    return set(re.findall(rf" {kinds} (\S+)$",
                          output("nm", "-D", f"build/{library}").replace("@@", "@"), re.M))


def in_drop_ins(promises: set[str]) -> Iterator[str]:
    """A name without a version serves every one, and so each that has been promised."""
    symbols = {symbol for library in BEHIND_DROP_INS for symbol in defined(library)}
    for library in DROP_INS:
        start, versions = f"{Path(library).name} exports ", defined(library, "A")
        asked = {fact.removeprefix(start) for fact in promises if fact.startswith(start)}
        for symbol in symbols | {each for each in asked if each.partition("@")[0] in symbols}:
            if symbol.partition("@")[2] in versions:
                yield start + symbol


def in_build() -> Iterator[str]:
    for library in LIBRARIES:
        yield from (f"{Path(library).name} exports {symbol}" for symbol in defined(library))
    yield from in_drop_ins(promised())
    texts = help_texts("")
    for command, text in texts.items():
        text += texts["serve"] if "'uroce serve'" in text else ""
        yield from (" ".join(["uroce", *command.split(), flag])
                    for flag in set(re.findall(r"(?<= )--[a-z][a-z_-]*", text))
                    if (is_taken(command, flag) if command else flag == "--version"))
    for name in re.findall(r"^ *([a-z]+_\w+) ", output("build/uroce", "sim", "settings"), re.M):
        yield f"setting {name}"


def promised() -> set[str]:
    history = output("git", "log", "--patch", "--format=", "--", RECORD).splitlines()
    return {*RECORD.read_text().splitlines(),
            *(line[1:] for line in history if re.match(r"\+[^+]", line))}


def faults(facts: set[str], promises: set[str]) -> Iterator[str]:
    functions = set(re.findall(r"\.h function (\w+)", "\n".join(facts)))
    exports = set(re.findall(r"liburoce\S+ exports (\w+)", "\n".join(facts)))
    yield from (f"exported, and in no public header: {name}" for name in exports - functions)
    yield from (f"declared, and not exported: {name}" for name in functions - exports)
    yield from (f"broken: {fact}" for fact in promises - facts)
    yield from (f"new; './dev lint --fix' records it: {fact}" for fact in facts - promises)


def main(arguments: list[str]) -> int:
    facts = {*in_headers(), *in_build()}
    if arguments == ["--record"]:
        RECORD.write_text("".join(f"{fact}\n" for fact in sorted(facts | promised())))
    found = sorted(faults(facts, promised()))
    for fault in found:
        print(f"{RECORD}: {fault}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
