# SPDX-License-Identifier: BSD-3-Clause

# The kernel's headers need the build machine's asm/ directory, which clang leaves out for BPF.
multiarch = build_machine.cpu_family() + '-linux-gnu'
xdp_filter = custom_target('xdp_filter',
        input: 'xdp_filter.bpf.c',
        output: 'xdp_filter.o',
        # The engine has it built in. This copy is for whoever audits what the kernel is given.
        install: true,
        install_dir: private_directory,
        depend_files: 'xdp_filter.h',
        command: [find_program('clang'), '-target', 'bpf', '-O2', '-g', '-Wall',
                '-fdebug-prefix-map=' + meson.project_build_root() + '=.',
                '-I/usr/include/' + multiarch, '-c', '@INPUT@', '-o', '@OUTPUT@'])

sources = files(
        'abstract_socket.c',
        'af_packet.c',
        'af_xdp.c',
        'check.c',
        'check_nic.c',
        'check_roce.c',
        'follow.c',
        'isolate.c',
        'local.c',
        'memif.c',
        'memif_relay.c',
        'memif_rings.c',
        'netdev.c',
        'netdev_route.c',
        'netlink.c',
        'nic.c',
        'nic_timers.c',
        'pmd.c',
        'port.c',
        'port_wire.c',
        'port_wire_ops.c',
        'ring.c',
        'shm.c',
        'slow_path.c',
        'tap.c',
        'vf.c',
        'xdp_program.c',
) + [custom_target('xdp_filter_bytes',
        input: xdp_filter,
        output: 'xdp_filter_bytes.c',
        command: [find_program('embed.sh'), 'uroce_xdp_filter', '@INPUT@'],
        capture: true)]
