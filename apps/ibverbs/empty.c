/* SPDX-License-Identifier: BSD-3-Clause */

/* The source of the libraries that have no code of their own. See apps/meson.build. */
typedef int uroce_nothing;
