# SPDX-License-Identifier: BSD-3-Clause

sources = files(
        'predict.c',
        'gid.c',
        'icrc.c',
        'opcode.c',
        'parse.c',
        'path.c',
)
if host_machine.cpu_family() == 'x86_64'
    sources += files('icrc_clmul128.c', 'icrc_clmul256.c', 'icrc_clmul512.c')
elif host_machine.cpu_family() == 'aarch64'
    sources += files('icrc_crc32_arm64.c', 'icrc_pmull_arm64.c')
endif
