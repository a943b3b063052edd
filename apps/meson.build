# SPDX-License-Identifier: BSD-3-Clause

example = executable('write_and_read', 'examples/write_and_read.c', dependencies: engine)

subdir('ibverbs')
subdir('uroce')
