/* SPDX-License-Identifier: BSD-3-Clause */

/* Makes the project's own calls of malloc() and calloc() fail, the same ones in every run. */

#ifndef UROCE_TEST_SERVICES_ALLOCATOR_H
#define UROCE_TEST_SERVICES_ALLOCATOR_H

/* From now on, each fails with this chance. */
void fail_allocations(double chance);

#endif
