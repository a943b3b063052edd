# SPDX-License-Identifier: BSD-3-Clause
"""Checks that the files of 'uroce txn --history', all from one load, are serializable together.

A line is a committed transaction. Each word has four fields, separated by colons: r or w, a table,
a key, and the version that was read. A write made the next version.
"""

import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Iterator, Optional

Version = tuple[str, int]


def accesses(paths: list[str]) -> Iterator[tuple[str, bool, Version]]:
    for path in paths:
        for number, line in enumerate(Path(path).read_text().splitlines(), 1):
            for word in line.split():
                record, _, version = word[2:].rpartition(":")
                if word[:2] not in ("r:", "w:") or not version.isdigit():
                    raise ValueError(f"{path}:{number}: '{word}' is not an access")
                yield f"{path}:{number}", word[0] == "w", (record, int(version))


def find_cycle(paths: list[str]) -> Optional[list[str]]:
    """Returns a cycle of transactions, each of which must precede the next; or None."""
    history = list(accesses(paths))
    replacer: dict[Version, str] = {}
    for name, writes, version in history:
        if writes and replacer.setdefault(version, name) != name:
            return [name, replacer[version], name]

    order: TopologicalSorter[str] = TopologicalSorter()
    for name, writes, (record, number) in history:
        if (record, number - 1) in replacer:
            order.add(name, replacer[record, number - 1])
        if not writes and (record, number) in replacer:
            order.add(replacer[record, number], name)
    try:
        order.prepare()
    except CycleError as error:
        return list(error.args[1])
    return None


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    try:
        cycle = find_cycle(sys.argv[1:])
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    print("no cycle" if cycle is None else "a cycle: " + " -> ".join(cycle))
    return 0 if cycle is None else 1


if __name__ == "__main__":
    sys.exit(main())
