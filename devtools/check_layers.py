# SPDX-License-Identifier: BSD-3-Clause
"""Holds the tree to the graph of directories in devtools/layers.txt. Run from the tree's top."""

import graphlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Optional

TABLE = Path("devtools/layers.txt")
TRAITS = {"pure", "neutral", "service", "example"}
SEARCHED = [Path(name) for name in ("include", "lib", ".", "apps")]
# What a service may use besides other services. With only these, it runs on any libibverbs.
UNDER_SERVICES = {"base", "fabric", "conn"}

# Pure code may include only these system headers, which declare almost no system call, clock or
# lock. That keeps it pure, because a call to an undeclared function does not compile.
PURE_HEADERS = {
    "arpa/inet.h", "assert.h", "endian.h", "errno.h", "immintrin.h", "infiniband/verbs.h",
    "inttypes.h", "isa-l/crc.h", "stdalign.h", "stdarg.h", "stdatomic.h", "stdbool.h", "stddef.h",
    "stdint.h", "stdio.h", "stdlib.h", "string.h", "sys/queue.h", "arm_acle.h", "arm_neon.h",
    "sys/auxv.h", "ctype.h", "math.h",
    "cc/algorithms.h",  # generated, and only a list of names
}
# The impure functions that those headers do declare.
IMPURE_CALL = re.compile(
    r"\b(pthread_\w+|clock\w*|time|nanosleep|sched_\w+|s?rand(om)?|getenv|f?printf|f?puts|fopen"
    r"|socket|send(to|msg)?|recv(from|msg)?)\(")
TRANSPORT_WORD = re.compile(r"\w*(?:psn|opcode)\w*", re.I)
COMMENT = re.compile(r"/\*.*?\*/", re.S)
STRING_OR_MEMBER = re.compile(r'"(?:\\.|[^"\\\n])*"|(?:->|\.)\w+')
INCLUDE = re.compile(r'^#\s*include ([<"])(.+?)[>"]', re.M)


@dataclass
class Layer:
    """One row of the table."""
    name: str
    traits: set[str]
    public_headers: set[str]
    uses: set[str]


Layers = dict[str, Layer]


def read_table() -> Layers:
    """A line that begins with a space continues the row above it."""
    text = re.sub(r"\n +", " ", re.sub(r"#.*", "", TABLE.read_text()))
    layers = {}
    for row in filter(str.strip, text.splitlines()):
        left, _, uses = row.partition(":")
        name, *words = left.split()
        headers = {word for word in words if word.endswith(".h")}
        layers[name] = Layer(name, set(words) - headers, headers, set(uses.split()))
    return layers


def table_faults(layers: Layers) -> Iterator[str]:
    services = {name for name, layer in layers.items() if "service" in layer.traits}
    for name, layer in layers.items():
        for trait in sorted(layer.traits - TRAITS):
            yield f"{name}: '{trait}' is not a trait"
        for other in sorted(layer.uses):
            if other != "DPDK" and other not in layers:
                yield f"{name} lists {other}, which has no row"
            elif name in services and other not in services | UNDER_SERVICES:
                yield f"{name} may not use {other}, except through fabric"
            elif "pure" in layer.traits and (other == "DPDK" or "pure" not in layers[other].traits):
                yield f"{name} is pure, and may not use {other}, which is not"
    try:
        graphlib.TopologicalSorter({name: layer.uses for name, layer in layers.items()}).prepare()
    except graphlib.CycleError as error:
        yield "there is a cycle: " + " uses ".join(reversed(error.args[1]))


def layer_name(path: Path, layers: Layers) -> str:
    """The name that the row of this file has, or would have."""
    top, below = path.parts[:2]
    if top == "include":
        return next((name for name, layer in layers.items() if below in layer.public_headers),
                    str(path))
    return {"lib": below, "apps": f"apps/{below}"}.get(top, top)


def find_header(header: str, includer: Path) -> Optional[Path]:
    """Looks where the compiler does. None means a system header, or a generated one."""
    for directory in [includer.parent, Path(*includer.parts[:2]), *SEARCHED]:
        path = Path(os.path.normpath(Path(directory, header)))
        if path.is_file():
            return path
    return None


def include_faults(path: Path, layer: Layer, layers: Layers, used: set[str]) -> Iterator[str]:
    """Also adds, to `used`, each layer whose header the file includes."""
    for quote, header in INCLUDE.findall(path.read_text()):
        found = find_header(header, path) if quote == '"' or "uroce" in header else None
        if found is None and not header.startswith("rte_"):
            if "pure" in layer.traits and header not in PURE_HEADERS:
                yield f"{layer.name} is pure, and may not include {header}"
            continue
        other = layer_name(found, layers) if found else "DPDK"
        if other == layer.name:
            continue
        used.add(other)
        if other not in layer.uses:
            yield f"{layer.name} may not use {other} ({header}): its row does not list it"
        elif found and found.parts[0] != "include":
            between_services = (other in layers and "service" in layer.traits & layers[other].traits
                                and header not in layers[other].public_headers)
            if between_services or "example" in layer.traits:
                yield f"{layer.name} may not include {header}, which is private to {other}"


def code_faults(path: Path, layer: Layer) -> Iterator[str]:
    code = COMMENT.sub(" ", path.read_text())
    if "pure" in layer.traits:
        for call in IMPURE_CALL.finditer(STRING_OR_MEMBER.sub(" ", code)):
            yield f"{layer.name} is pure, and may not call {call.group(1)}()"
    if "neutral" in layer.traits:
        for word in sorted(set(TRANSPORT_WORD.findall(code))):
            yield f"{layer.name} knows no PSN and no opcode, and may not mention {word}"


def faults(layers: Layers) -> Iterator[str]:
    yield from (f"{TABLE}: {fault}" for fault in table_faults(layers))
    used: dict[str, set[str]] = {}
    for top in "include", "lib", "drivers", "apps":
        for path in sorted(Path(top).rglob("*.[ch]")):
            name = layer_name(path, layers)
            if name not in layers:
                yield f"{path}: {name} has no place in {TABLE}"
                continue
            found = [*include_faults(path, layers[name], layers, used.setdefault(name, set())),
                     *code_faults(path, layers[name])]
            yield from (f"{path}: {fault}" for fault in found)
    for name, layer in layers.items():
        if name not in used:
            yield f"{TABLE}: {name} has a row, and no source"
        else:
            yield from (f"{TABLE}: {name} lists {other}, and does not use it"
                        for other in sorted(layer.uses - used[name]))


def main() -> int:
    found = [*faults(read_table())]
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
