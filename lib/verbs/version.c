/* SPDX-License-Identifier: BSD-3-Clause */

/* Alone in its file, so that liburoce-engine takes this from liburoce and links no copy of it. */
#include "uroce.h"

const char *
uroce_version(void)
{
	return UROCE_VERSION;
}
