# SPDX-License-Identifier: BSD-3-Clause
"""Instructions for each packet on the main paths, under callgrind: noise cannot move them.

The counts are of both ends, with their posting and polling. valgrind has no VPCLMULQDQ, so the ICRC
is the 128-bit one. After a change that is worth its cost, or a gain, put the new count here.
"""

import platform
import re

import pytest

from support import UROCE, output

# The packets of data in a message, and the instructions for each.
COUNTS = {"64 KiB WRITE": (16, 5344), "64 KiB SEND": (16, 5373), "64 KiB READ": (16, 5355),
          "MTU 1024": (64, 1738), "64 B WRITE": (1, 795), "64 B SEND": (1, 931),
          "64 B READ": (1, 1344), "fetch-and-add": (1, 1402),
          "SEND alone": (1, 3460)}
PACKETS = 16384
LEEWAY = 0.04


def is_by_gcc_12_for_x86():
    return platform.machine() == "x86_64" and re.search(rb"GNU C11 12\.", UROCE.read_bytes())


@pytest.mark.slow
@pytest.mark.programs
@pytest.mark.skipif(not is_by_gcc_12_for_x86(), reason="the counts are gcc 12's on x86")
@pytest.mark.parametrize("row", COUNTS)
def test_instructions_for_a_packet(row, tmp_path):
    packets, expected = COUNTS[row]
    # libc's memcpy is chosen by the CPU, and callgrind counts 'rep movsb' once for each byte.
    output("env", "GLIBC_TUNABLES=glibc.cpu.hwcaps=-ERMS,-FSRM,-AVX_Fast_Unaligned_Load",
           "valgrind", "--tool=callgrind", "--trace-children=yes",
           f"--callgrind-out-file={tmp_path}/%p",
           "--collect-atstart=no", "--toggle-collect=timed_re*_pass*",
           UROCE, "bench", "cycles", "--only", row, "--pairs", 1, "--iters", PACKETS // packets)
    total = sum(int(re.search(r"^totals: (\d+)", path.read_text(), re.M)[1])
                for path in tmp_path.iterdir())
    assert total / PACKETS == pytest.approx(expected, rel=LEEWAY)
