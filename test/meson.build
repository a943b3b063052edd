# SPDX-License-Identifier: BSD-3-Clause

criterion = dependency('criterion', include_type: 'system')

executable('unit', files(
        'talk.c',
        'talk_script.c',
        'test_deferred.c',
        'test_icrc.c',
        'test_malformed.c',
        'test_requester.c',
        'test_responder.c',
        'test_transfer.c',
        'test_verbs.c',
        'test_wheel.c',
), dependencies: [core, criterion])
