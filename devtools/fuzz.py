# SPDX-License-Identifier: BSD-3-Clause
"""Runs the libFuzzer targets of test/fuzz. Run from the top of the tree, by './dev fuzz'."""

import argparse
import gzip
import os
import re
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator, Optional

HOME = Path("build/fuzz")
# For each target: how many inputs a short run tries, and their maximum length.
TARGETS = {"packets": (10000, 1024), "cm": (10000, 1024), "commands": (4000, 1024),
           "shm": (3000, 1024), "rpc": (1500, 1024), "config": (50000, 1024),
           "analyze": (10000, 4096), "nvme": (20000, 512), "iwarp": (10000, 512),
           "mad": (10000, 512)}


def block(kind: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    size = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", kind) + size + body + size


def captures() -> Iterator[bytes]:
    """A capture of each format, as seeds. The fuzzer would take long to invent these."""
    pcap = subprocess.run("build/uroce pktgen --pcap - --count 6 --size 8 --ip 192.0.2.2"
                          " --to 192.0.2.1 --transport rc".split(),
                          check=True, capture_output=True).stdout
    frame = pcap[40:40 + struct.unpack_from("=I", pcap, 32)[0]]
    tunnel = frame[:23] + b"\x2f" + frame[24:34]
    yield pcap
    yield gzip.compress(pcap, mtime=0)
    for link, data in [(1, frame[:12] + b"\x81\0\x60\5" + frame[12:]), (113, bytes(2) + frame),
                       (276, b"\x08" + bytes(19) + frame[14:]),
                       (1, tunnel + b"\x10\0\x88\xbe" + bytes(12) + frame),
                       (1, tunnel + b"\x10\0\x22\xeb" + bytes(16) + frame),
                       (1, bytes(12) + b"\x88\x08\1\1\0\x08" + b"\xff" * 42)]:
        yield (block(0x0a0d0d0a, struct.pack("<IIq", 0x1a2b3c4d, 1, -1))
               + block(1, struct.pack("<IIHHB", link, 0, 9, 1, 9))
               + block(6, struct.pack("<5I", 0, 0, 0, len(data), len(data)) + data)
               + block(5, struct.pack("<3IHHQ", 0, 0, 0, 5, 8, 1)))
    yield bytes(64)


def seeds(target: str) -> Iterator[bytes]:
    if target == "analyze":
        yield from captures()
    elif target == "config":
        for path in sorted(Path("config").glob("[lmn]*.ini")):
            yield re.sub(rb"(?m)^#(?=\w)", b"", path.read_bytes())
        yield b"[serve]\ncc = connectx\nrpg_ai_rate = 10\nip = fd00::1/64,vlan=7\nip = ::2,v1\n"


def fuzz(target: str, seconds: Optional[int]) -> bool:
    corpus = HOME / ("corpus" if seconds else "short") / target
    if not seconds:
        shutil.rmtree(corpus, ignore_errors=True)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        (corpus / f"seed{number}").write_bytes(seed)
    runs, longest = TARGETS[target]
    finds = Path("test/fuzz/finds", target)
    log = HOME / f"{target}.log"
    with log.open("wb") as file:
        status = subprocess.run(
            [HOME / "test/fuzz" / target, f"-max_len={longest}", "-len_control=20", "-timeout=60",
             f"-artifact_prefix={HOME}/{target}-", "-print_final_stats=1",
             *([f"-max_total_time={seconds}"] if seconds else ["-seed=1", f"-runs={runs}"]),
             *(["-close_fd_mask=2"] if target == "config" else []),
             corpus, *([finds] if finds.is_dir() else [])], stdout=file, stderr=file).returncode
    text = log.read_text(errors="replace")
    if status != 0:
        print(f"{text[-6000:]}\n{target}: FAILED. Once it is mended, keep the input in {finds}/")
        return False
    inputs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", text)[-1]
    print(f"{target}: no fault in {inputs} inputs, which reached {edges} edges", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description="Runs libFuzzer targets.")
    parser.add_argument("--seconds", type=int, help="for each; else a short run from a fixed seed")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    arguments = parser.parse_args()
    targets = arguments.targets or list(TARGETS)
    if unknown := set(targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}; they are {', '.join(TARGETS)}")
    subprocess.run(["ninja", "-C", HOME, "--quiet", *[f"test/fuzz/{name}" for name in targets]],
                   check=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(lambda name: fuzz(name, arguments.seconds), targets))) else 1


if __name__ == "__main__":
    sys.exit(main())
