# SPDX-License-Identifier: BSD-3-Clause

# Each is a file, NAME.c, that defines uroce_cc_NAME.
algorithms = ['timely', 'swift']

sources = files(
        'dcqcn.c',
        'pacer.c',
        'tuning.c',
        'window.c',
)
listed = 'X(dcqcn) X(connectx)'
foreach name : algorithms
    sources += files(name + '.c')
    listed += ' X(' + name + ')'
endforeach
configure_file(output: 'algorithms.h', configuration: {'UROCE_CC_ALGORITHMS(X)': listed})
