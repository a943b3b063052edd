# SPDX-License-Identifier: BSD-3-Clause

executable('vectors', 'programs/vectors.c', dependencies: core)
# Linked to the system's libraries, as any program is.
executable('client', 'programs/client.c',
        dependencies: [core, dependency('libibverbs'), dependency('librdmacm')])
executable('exchange', 'programs/exchange.c',
        dependencies: [dependency('libibverbs'), dependency('librdmacm')])
executable('senders', 'programs/senders.c', dependencies: engine)
executable('flood', 'programs/flood.c', dependencies: engine)
