# SPDX-License-Identifier: BSD-3-Clause

public_includes = include_directories('.')
install_headers('uroce.h', 'uroce_error.h', 'uroce_fabric.h', 'uroce_kv.h', 'uroce_rpc.h',
        'uroce_txn.h')
if get_option('engine')
    install_headers('uroce_engine.h', 'uroce_pipeline.h')
endif
