#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# embed.sh NAME FILE: prints C that defines the array NAME, with the file's bytes, and NAME_size.
set -eu
echo "const unsigned char $1[] __attribute__((aligned(8))) = {"
od -An -v -tu1 "$2" | sed 's/[0-9][0-9]*/&,/g'
echo "};"
echo "const unsigned long $1_size = sizeof($1);"
