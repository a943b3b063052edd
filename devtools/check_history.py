# SPDX-License-Identifier: BSD-3-Clause
"""Checks that the files of 'uroce txn --history', all from one load, are serializable together.

A line is a committed transaction. Each word has four fields, separated by colons: r or w, a table,
a key, and the version that was read. A write made the next version.

With --snapshot first, it checks for snapshot isolation instead. That allows a cycle only if it has
two transactions in a row that each read a version which the next one replaced.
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


def find_cycle(paths: list[str], allows_skew: bool) -> Optional[list[str]]:
    """Returns a cycle of transactions, each of which must precede the next; or None."""
    history = list(accesses(paths))
    replacer: dict[Version, str] = {}
    for name, writes, version in history:
        if writes and replacer.setdefault(version, name) != name:
            return [name, replacer[version], name]

    def start_of(name: str) -> str:
        """On a snapshot a transaction reads at its start, which is a moment of its own."""
        return f"the start of {name}" if allows_skew else name

    order: TopologicalSorter[str] = TopologicalSorter()
    for name, writes, (record, number) in history:
        if allows_skew:
            order.add(name, start_of(name))
        if (record, number - 1) in replacer:
            order.add(start_of(name), replacer[record, number - 1])
        if not writes and (record, number) in replacer:
            order.add(replacer[record, number], start_of(name))
    try:
        order.prepare()
    except CycleError as error:
        return list(error.args[1])
    return None


def main() -> int:
    allows_skew = sys.argv[1:2] == ["--snapshot"]
    paths = sys.argv[1 + allows_skew:]
    if not paths:
        print(__doc__, file=sys.stderr)
        return 2
    try:
        cycle = find_cycle(paths, allows_skew)
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    print("no cycle" if cycle is None else "a cycle: " + " -> ".join(cycle))
    return 0 if cycle is None else 1


if __name__ == "__main__":
    sys.exit(main())
