# SPDX-License-Identifier: BSD-3-Clause

install_data('af_xdp.ini', 'local.ini', 'memif.ini', 'nic.ini', 'nvme.ini', 'tenants.ini',
        install_dir: data_directory / 'config')
install_data('uroce.bash', rename: 'uroce',
        install_dir: get_option('datadir') / 'bash-completion/completions')
foreach unit : ['uroce.service', 'uroce-nvme.service']
    configure_file(input: unit + '.in', output: unit,
            configuration: {'bindir': get_option('prefix') / get_option('bindir')},
            install_dir: 'lib/systemd/system')
endforeach
