# SPDX-License-Identifier: BSD-3-Clause

shared_module('uroce-preload', 'preload.c')
configure_file(input: 'gid_type', output: 'gid_type', copy: true)
subdir('net')
