# SPDX-License-Identifier: BSD-3-Clause
"""Holds the layering of doc/architecture.md. Run from the top of the tree."""

import re
import sys
from pathlib import Path
from typing import Iterator

# Each may include only itself and those before it.
LAYERS = ["base", "wire", "ip", "queue", "cc", "transport", "cm", "device", "verbs", "host", "sim",
          "analyze", "drivers", "engine", "daemon", "fabric", "rpc", "kv", "txn"]
# The engine's configuration is mostly its port's, so the drivers see that header too.
PUBLIC = {"uroce.h": "verbs", "uroce_error.h": "base", "uroce_engine.h": "drivers",
          **{f"uroce_{layer}.h": layer for layer in LAYERS[LAYERS.index("fabric"):]}}
# These reach a device only through a fabric, so that they run on any libibverbs.
PORTABLE = {"rpc", "kv", "txn"}
WITH_DPDK = {"drivers", "engine", "daemon"}

# These take packets and the time as arguments. Holding them to headers that declare no system
# call, clock or lock keeps them so, because calling an undeclared function does not compile.
PURE = {"base", "wire", "ip", "queue", "cc", "transport", "cm", "device"}
PURE_HEADERS = {
    "arpa/inet.h", "assert.h", "endian.h", "errno.h", "immintrin.h", "infiniband/verbs.h",
    "inttypes.h", "isa-l/crc.h", "stdalign.h", "stdarg.h", "stdatomic.h", "stdbool.h", "stddef.h",
    "stdint.h", "stdio.h", "stdlib.h", "string.h", "sys/queue.h", "arm_acle.h", "sys/auxv.h",
    "ctype.h",
}
# What those headers declare all the same.
IMPURE_CALL = re.compile(
    r"\b(pthread_\w+|clock\w*|time|nanosleep|sched_\w+|s?rand(om)?|getenv|f?printf|f?puts|fopen"
    r"|socket|send(to|msg)?|recv(from|msg)?)\(")
NOT_CODE = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"|(?:->|\.)\w+', re.S)
INCLUDE = re.compile(r'^#include ([<"])(.+)[>"]', re.M)


def faults_in(layer: str, text: str) -> Iterator[str]:
    for quote, header in INCLUDE.findall(text):
        other = PUBLIC.get(header, header.partition("/")[0])
        if quote == '"' and other in LAYERS[LAYERS.index(layer) + 1:]:
            yield f"{layer} may not use {other}, which comes after it"
        elif (quote == '"' and layer in PORTABLE
              and other in LAYERS[1:LAYERS.index("fabric")]):
            yield f"{layer} may not use {other}, except through fabric"
        elif header.startswith("rte_") and layer not in WITH_DPDK:
            yield f"{layer} may not use DPDK's {header}"
        elif quote == "<" and layer in PURE and header not in PURE_HEADERS:
            yield f"{layer} is pure, and may not include {header}"
    if layer in PURE:
        for call in IMPURE_CALL.finditer(NOT_CODE.sub(" ", text)):
            yield f"{layer} is pure, and may not call {call.group(1)}()"


def main() -> int:
    faults = []
    for path in sorted([*Path("lib").rglob("*.[ch]"), *Path("drivers").rglob("*.[ch]")]):
        layer = path.parts[1] if path.parts[0] == "lib" else path.parts[0]
        if layer not in LAYERS:
            faults.append(f"{path}: {layer} has no place among the layers")
        else:
            faults += [f"{path}: {fault}" for fault in faults_in(layer, path.read_text())]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
