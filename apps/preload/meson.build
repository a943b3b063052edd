# SPDX-License-Identifier: BSD-3-Clause

preload_directory = private_directory / 'preload'
shared_module('uroce-preload', 'handlers.c', 'preload.c', install: true,
        install_dir: preload_directory)
foreach name : ['gid_type', 'pkey']
    configure_file(input: name, output: name, copy: true, install_dir: preload_directory)
endforeach
subdir('net')
