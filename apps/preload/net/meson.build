# SPDX-License-Identifier: BSD-3-Clause

configure_file(input: 'lo', output: 'lo', copy: true, install_dir: preload_directory / 'net')
