# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'arp.c',
        'icmp.c',
        'ip.c',
)
