# SPDX-License-Identifier: BSD-3-Clause
"""perftest on uroce's daemon and on Soft-RoCE, in turn, in one QEMU guest. All times are emulated.

'./dev bench soft-roce' runs it. Each stack talks to itself, at a path MTU of 4096.
"""

import contextlib
import re
import statistics

import guest

PAIRS = 5
# The command, and the column of its result.
ROWS = {"ib_write_bw, 64 KiB, Gb/s": ("ib_write_bw -n 1000 -N --report_gbits", 3),
        "ib_write_bw, 64 B, M/s": ("ib_write_bw -s 64 -n 20000 -N", 4),
        "ib_send_lat, 64 B, us": ("ib_send_lat -s 64 -n 1000", 4)}
STACKS = "uroce run -- {} -d uroce0", "{} -d rxe0 -x 1"


def measure(machine, command, column):
    text = machine.run(f"""{command} -F >/dev/null &
                           until ss -ltn | grep -q 18515; do sleep 0.1; done
                           {command} -F 127.0.0.1 && wait""")
    assert re.search(r"Mtu +: 4096", text)
    return float(re.findall(r"^ \d+ .*", text, re.M)[-1].split()[column])


def test_beside_soft_roce(operator_host):
    with contextlib.ExitStack() as stack:
        machine = guest.boot(stack, operator_host(stack), 0,
                             "-smp 2 -device virtio-net-pci,netdev=wire,romfile=,addr=3")
        machine.prefix += "; export UROCE_SOCKET=/run/socket"
        machine.run("set -e; ip link set eth1 mtu 4200 up; ip address add 10.0.0.1/24 dev eth1;"
                    "rdma link add rxe0 type rxe netdev eth1")
        machine.start("uroce serve")
        machine.run("until [ -S /run/socket ]; do sleep 0.1; done")
        print(f"\n{'emulated':28} {'uroce':>9} {'Soft-RoCE':>9}  ratio (range)")
        for name, (command, column) in ROWS.items():
            pairs = [[measure(machine, stack.format(command), column) for stack in STACKS]
                     for _ in range(PAIRS)]
            ratios = sorted(ours / theirs for ours, theirs in pairs)
            print(f"{name:28}", *[f"{statistics.median(side):9.3f}" for side in zip(*pairs)],
                  f"{statistics.median(ratios):6.2f} ({ratios[0]:.2f}-{ratios[-1]:.2f})")
