# SPDX-License-Identifier: BSD-3-Clause
"""man_pages.py APPS VERSION PAGE...: makes the man pages from the commands' declarations.

Each command declares a `struct cli_syntax` and tables of `struct cli_option`, from which it also
prints its --help: see apps/common/options.h. They are read from the C sources under APPS, because
a cross build cannot run the programs.
"""

import os
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

STRING = r'"(?:\\.|[^"\\])*"'
STRINGS = rf"(?:{STRING}\s*)+"
# A constant at file scope: its type, its name, and what stands between its outer braces.
CONSTANT = re.compile(r"^(?:static )?const (struct \w+|char \*const) (\w+)(?:\[\])? = \{"
                      rf'((?:{STRING}|[^";])*)\}};', re.M)
ROW = re.compile(rf'\{{((?:{STRING}|[^"{{}}])*)\}}')

ENDING = """.SH EXIT STATUS
0 when done, 1 on a failure or wrong data, and 2 for wrong usage.
.B uroce run
exits as its program does.
.SH ENVIRONMENT
.TP
.B UROCE_SOCKET
The daemon's socket. By default it is in
.B XDG_RUNTIME_DIR
or /tmp/uroce\\-UID; with no daemon there, programs try the service's, /run/uroce/uroce.sock.
.TP
.B UROCE_DEBUG
Unless empty or 0, the drop\\-in libraries print why each failed call failed.
.SH FILES
.TP
.I /etc/uroce.ini
The configuration of uroce.service. Its keys are the flags of
.BR uroce\\-serve (1).
.TP
.I share/doc/uroce
The manual, under the prefix of the installation.
"""


@dataclass
class Constant:
    path: Path
    type: str
    name: str
    body: str

    def member(self, name: str) -> str:
        """The initializer of a structure's member, or ""."""
        found = re.search(rf"\.{name} =\s*({STRINGS}|\w+)", self.body)
        return found[1] if found else ""

    def find(self, name: str, constants: list["Constant"]) -> "Constant":
        """The constant that this one refers to. One in its own file hides any other."""
        return min((other for other in constants if other.name == name),
                   key=lambda other: other.path != self.path)


def read_constants(apps: Path) -> list[Constant]:
    return [Constant(path, *found) for path in sorted(apps.rglob("*.c"))
            for found in CONSTANT.findall(path.read_text())]


def text_of(literals: str) -> str:
    """The value of adjacent C string literals."""
    joined = "".join(literal[1:-1] for literal in re.findall(STRING, literals))
    return joined.encode().decode("unicode_escape")


def command_of(syntax: Constant) -> str:
    """The words that its usage starts with: "" for the program, or "perf", or "kv get"."""
    return " ".join(re.split(r" (?![a-z]+\s)", text_of(syntax.member("usage")))[0].split()[1:])


def summaries_of(syntax: Constant, constants: list[Constant]) -> dict[str, str]:
    """The summary of each of its subcommands, by the last word of the name."""
    if not syntax.member("commands"):
        return {}
    table = syntax.find(syntax.member("commands"), constants)
    return {text_of(name).split()[-1]: text_of(summary)
            for name, summary in re.findall(rf"\{{({STRING}),\s*({STRINGS})", table.body)}


def escaped(text: str) -> str:
    return re.sub(r"^(?=[.'])", r"\\&", text.replace("\\", "\\e").replace("-", "\\-"), flags=re.M)


def entry(term: str, meaning: str) -> str:
    return f".TP\n\\fB{escaped(term)}\\fR\n{escaped(meaning)}"


def prose(text: str) -> Iterator[str]:
    """Paragraphs, and indented lists in which two spaces part a term from its meaning."""
    for paragraph in text.strip("\n").split("\n\n"):
        if not paragraph.startswith(" "):
            yield f".PP\n{escaped(paragraph)}"
            continue
        for item in re.split(r"\n(?=  \S)", paragraph):
            term, _, meaning = item.strip().partition("  ")
            yield entry(term, " ".join(meaning.split()))


def options(table: Constant, constants: list[Constant]) -> Iterator[str]:
    for row in ROW.findall(table.body):
        option = re.match(rf"({STRING}),\s*({STRING}|NULL),\s*({STRINGS})", row)
        included = re.search(r"CLI_INCLUDE\w*\([^)]*?(\w+)\)", row)
        choices = re.search(r"(?:CLI_CHOICE\([^,]*,|\.choices =)\s*(\w+)", row)
        if "CLI_HIDDEN" in row:
            continue
        if included:
            if ".help" in row:
                yield from prose(text_of(row))
            yield from options(table.find(included[1], constants), constants)
        elif option:
            name, value, meaning = map(text_of, option.groups())
            if choices:
                words = re.findall(STRING, table.find(choices[1], constants).body)
                value = "|".join(map(text_of, words))
            yield entry(f"--{name}={value}".rstrip("="), meaning)


def sections(syntax: Constant, constants: list[Constant], heading: str) -> Iterator[str]:
    usage, description, example = (text_of(syntax.member(name))
                                   for name in ("usage", "description", "example"))
    yield f"{heading} SYNOPSIS\n.nf\n{escaped(usage)}.fi\n{heading} DESCRIPTION"
    yield "\n".join(prose(description)).removeprefix(".PP\n")
    yield from (entry(*summary) for summary in summaries_of(syntax, constants).items())
    if syntax.member("options"):
        yield f"{heading} OPTIONS"
        yield from options(syntax.find(syntax.member("options"), constants), constants)
    yield f"{heading} EXAMPLE\n.nf\n{escaped(example)}.fi"


def page(command: str, constants: list[Constant], version: str) -> Iterator[str]:
    syntaxes = {command_of(each): each for each in constants if each.type == "struct cli_syntax"}
    summaries = summaries_of(syntaxes[""], constants)
    name = f"uroce-{command}".rstrip("-")
    day = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
    yield f'.TH {name.upper()} 1 {time.strftime("%Y-%m-%d", day)} "uroce {version}"\n.SH NAME'
    yield escaped(f"{name} - {summaries.get(command, 'an RDMA NIC in software')}")
    yield from sections(syntaxes[command], constants, ".SH")
    for other in sorted(syntaxes):
        if other.startswith(f"{command} "):
            yield f".SH UROCE {other.upper()}"
            yield from sections(syntaxes[other], constants, ".SS")
    others = ["uroce"] if command else [f"uroce\\-{other}" for other in sorted(summaries)]
    yield ("" if command else ENDING) + ".SH SEE ALSO"
    yield ",\n".join(f".BR {other} (1)" for other in others)


def main(apps: str, version: str, *paths: str) -> None:
    constants = read_constants(Path(apps))
    for path in map(Path, paths):
        path.write_text("\n".join(page(path.stem.partition("-")[2], constants, version)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
