# SPDX-License-Identifier: BSD-3-Clause

pages = ['uroce.1']
foreach command : ['analyze', 'bench', 'capture', 'demo', 'doctor', 'kv', 'lab', 'nvme', 'perf',
        'pipeline', 'pktgen', 'run', 'serve', 'sim', 'stat', 'switch', 'tenant', 'txn']
    pages += 'uroce-@0@.1'.format(command)
endforeach

# The pages are made from the programs' sources, so they are out of date whenever a program is.
custom_target('man',
        input: [program, subprograms],
        output: pages,
        command: [import('python').find_installation(), files('../devtools/man_pages.py'),
                meson.project_source_root() / 'apps', meson.project_version(), '@OUTPUT@'],
        install: true,
        install_dir: get_option('mandir') / 'man1')

install_data('../README.md', install_dir: get_option('datadir') / 'doc/uroce')
install_subdir('.', exclude_files: 'meson.build', strip_directory: true,
        install_dir: get_option('datadir') / 'doc/uroce/doc')
