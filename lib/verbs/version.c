/* SPDX-License-Identifier: BSD-3-Clause */

/* Alone in its file, so that the engine's library asks liburoce and gets no copy of its own. */
#include "uroce.h"

const char *
uroce_version(void)
{
	return UROCE_VERSION;
}
