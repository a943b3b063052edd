#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Makes the source archive, and from that the Debian packages, in build/dist/.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$(sed -n "s/^ *version: '\(.*\)',$/\1/p" meson.build)
name=uroce-$version
if [[ $(dpkg-parsechangelog -S Version) != "$version" ]]; then
	echo "$0: meson.build is at $version, and debian/changelog has no entry for that" >&2
	exit 1
fi

if ! dpkg-query -S "$(realpath "$(pkg-config --variable=libdir libdpdk)/librte_eal.so")" &>/dev/null; then
	echo "$0: this DPDK is in no package, so none can depend on it: use 'meson install'" >&2
	exit 1
fi

# An unpacked archive is no repository.
files() {
	if [[ -e .git ]]; then
		git ls-files -z 
	else
		find . -name __pycache__ -prune -o -path ./build -prune -o ! -type d -printf '%P\0'
	fi
}

rm -rf build/dist build/package
mkdir -p build/dist build/package
files | LC_ALL=C sort -z | tar --null --files-from - --ignore-failed-read --owner=0 --group=0 \
	--mtime="@$(dpkg-parsechangelog -S Timestamp)" --transform="s,^,$name/,S" \
	-czf "build/dist/$name.tar.gz"
tar -xf "build/dist/$name.tar.gz" -C build/package

# ./dev has seen to the dependencies, among which a vendor's DPDK has a name of its own.
if ! (cd "build/package/$name" && DEB_BUILD_OPTIONS="noautodbgsym ${DEB_BUILD_OPTIONS:-}" \
	dpkg-buildpackage --build=binary --no-sign --no-check-builddeps) >build/package/log 2>&1; then
	tail -n 30 build/package/log >&2
	echo "$0: the packages did not build; build/package/log has it all" >&2
	exit 1
fi
mv build/package/*.deb build/dist/
ls build/dist/*
