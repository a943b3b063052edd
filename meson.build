# SPDX-License-Identifier: BSD-3-Clause

project('uroce', 'c',
        version: '0.1.0',
        license: 'BSD-3-Clause',
        meson_version: '>= 0.61',
        default_options: ['c_std=c11', 'warning_level=2', 'optimization=3', 'debug=true'])

cc = meson.get_compiler('c')
add_project_arguments(
        '-D_GNU_SOURCE',
        '-DUROCE_VERSION="@0@"'.format(meson.project_version()),
        cc.get_supported_arguments(
                '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wundef', '-Wvla',
                '-Wformat-security', '-Wno-unused-parameter', '-Wno-missing-field-initializers'),
        language: 'c')

if get_option('b_sanitize') == 'thread'
    # rte_ring as it is on Arm: the x86 form relies on an ordering that the sanitizer cannot see.
    add_project_arguments('-DRTE_USE_C11_MEM_MODEL', '-DUROCE_TSAN',
            cc.get_supported_arguments('-Wno-tsan'), language: 'c')
endif

if get_option('fuzz')
    add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif

# It never changes, as the ABI only grows: see doc/contributing.md.
soversion = '0'
private_directory = get_option('libdir') / 'uroce'
data_directory = get_option('datadir') / 'uroce'
pkgconfig = import('pkgconfig')

# The engine uses only the headers of libibverbs. The libraries are for a system RNIC.
system_verbs = [dependency('libibverbs'), dependency('librdmacm')]
xxhash_headers = dependency('libxxhash').partial_dependency(compile_args: true)
verbs_headers = dependency('libibverbs').partial_dependency(compile_args: true)
assert(cc.has_header_symbol('infiniband/verbs.h', 'IBV_WR_ATOMIC_WRITE', dependencies: verbs_headers),
        'libibverbs is too old: uroce needs that of rdma-core 44 or later')
# For lib/txn/fiber.c, which says why it must be the static library.
boost_context = cc.find_library('boost_context', static: true)
cc.has_header('valgrind/memcheck.h', required: true)
isal = dependency('libisal')
threads = dependency('threads')

# Sources name a header by its directory: "wire/parse.h", "drivers/port.h".
includes = include_directories('include', 'lib', '.')

if get_option('engine')
    dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')
    pcap = dependency('libpcap', include_type: 'system')
    kernel_libraries = [dependency('libbpf'), dependency('libxdp'), dependency('libmnl')]
    libelf = dependency('libelf')
    liburing = dependency('liburing')
    uuid = dependency('uuid')
    store_libraries = [dependency('sqlite3', version: '>= 3.36'), dependency('libcurl'),
            cc.find_library('resolv')]
    jansson = dependency('jansson')
    inih = dependency('inih')
    zlib = dependency('zlib')
    subdir('drivers')
    driver_sources = sources
endif

subdir('include')
subdir('lib')
subdir('apps')

if not get_option('engine')
    assert(not get_option('tests') and not get_option('fuzz'), 'the tests need -Dengine=true')
    subdir_done()
endif

# Here, so that it is build/uroce.
program = executable('uroce', sources,
        dependencies: [app_common, daemon, live_switch, analyze, nvme],
        install: true)

subdir('config')
subdir('doc')

if get_option('fuzz') or get_option('tests')
    subdir('test/fuzz')
endif
if get_option('tests')
    subdir('test')
    subdir('dts')
endif
