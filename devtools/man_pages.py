# SPDX-License-Identifier: BSD-3-Clause
"""man_pages.py PROGRAM VERSION PAGE...: makes the man pages from the texts of --help.

The texts are read out of the program's file, so that a cross build need not run it.
"""

import os
import re
import sys
import time
from pathlib import Path
from typing import Iterator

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


def help_texts(program: Path) -> dict[str, str]:
    """By command: "" is the program's own, and "kv get" a subcommand's."""
    programs = [program, program.parent / "apps/uroce-bench", program.parent / "apps/uroce-pktgen"]
    texts = [text.decode() for path in programs
             for text in re.findall(rb"Usage: uroce [^\0]+", path.read_bytes())]
    return {" ".join(re.findall(r"\S+", re.split(r" (?![a-z]+\s)", text[12:])[0])): text
            for text in texts}


def escaped(text: str) -> str:
    return re.sub(r"^(?=[.'])", r"\\&", text.replace("\\", "\\e").replace("-", "\\-"), flags=re.M)


def paragraph(text: str) -> Iterator[str]:
    """Prose, and indented entries: a term, two spaces or a new line, and what it means."""
    is_prose = False
    for line in text.splitlines():
        term, _, meaning = line.strip().partition("  ")
        if line.startswith("   "):
            yield escaped(line.strip())
        elif line.startswith("  ") and (meaning or not term.endswith(".")):
            is_prose = False
            yield f".TP\n\\fB{escaped(term)}\\fR" + f"\n{escaped(meaning.strip())}".rstrip()
        else:
            yield ("" if is_prose else ".PP\n") + escaped(line.strip())
            is_prose = True


def sections(text: str, heading: str) -> Iterator[str]:
    usage, *paragraphs, example = text.split("\n\n")
    usage = re.sub(r"^(Usage:)? +", "", usage, flags=re.M)
    yield f"{heading} SYNOPSIS\n.nf\n{escaped(usage)}\n.fi\n{heading} DESCRIPTION"
    yield "\n".join(line for text in paragraphs for line in paragraph(text)).removeprefix(".PP\n")
    example = re.sub(r"^  ", "", example.removeprefix("Example:\n"), flags=re.M)
    yield f"{heading} EXAMPLE\n.nf\n{escaped(example)}.fi"


def page(command: str, texts: dict[str, str], version: str) -> Iterator[str]:
    summaries = dict(re.findall(r"^  ([a-z]+)  +(.*)", texts[""], re.M))
    name = f"uroce-{command}".rstrip("-")
    day = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
    yield f'.TH {name.upper()} 1 {time.strftime("%Y-%m-%d", day)} "uroce {version}"\n.SH NAME'
    yield escaped(f"{name} - {summaries.get(command, 'an RDMA NIC in software')}")
    yield from sections(texts[command], ".SH")
    for other in sorted(texts):
        if other.startswith(f"{command} "):
            yield f".SH UROCE {other.upper()}"
            yield from sections(texts[other], ".SS")
    others = ["uroce"] if command else [f"uroce\\-{other}" for other in sorted(summaries)]
    yield ("" if command else ENDING) + ".SH SEE ALSO"
    yield ",\n".join(f".BR {other} (1)" for other in others)


def main(program: str, version: str, *paths: str) -> None:
    texts = help_texts(Path(program))
    for path in map(Path, paths):
        path.write_text("\n".join(page(path.stem.partition("-")[2], texts, version)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
