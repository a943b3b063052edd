# SPDX-License-Identifier: BSD-3-Clause

shared_library('ibverbs', files(
        'control.c',
        'cq_ex.c',
        'data_path.c',
        'device.c',
        'gid.c',
        'names.c',
        'qp_ex.c',
        'unsupported.c',
), soversion: '1',
        link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'libibverbs.map',
        link_depends: 'libibverbs.map',
        dependencies: core)
