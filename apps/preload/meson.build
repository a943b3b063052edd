# SPDX-License-Identifier: BSD-3-Clause

preload_directory = private_directory / 'preload'
shared_module('uroce-preload', 'preload.c', install: true, install_dir: preload_directory)
configure_file(input: 'gid_type', output: 'gid_type', copy: true, install_dir: preload_directory)
subdir('net')
