# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# For ./dev: 'need PACKAGE...' installs those that the machine lacks. Ubuntu has the same names.

# BlueField's image keeps its DPDK where pkg-config does not look.
for directory in /opt/mellanox/dpdk/lib{/*,64}/pkgconfig; do
	[[ ! -f $directory/libdpdk.pc ]] ||
		export PKG_CONFIG_PATH=${PKG_CONFIG_PATH:+$PKG_CONFIG_PATH:}$directory
done

# What pkg-config calls each library, on any distribution.
declare -A MODULES=(
	[libdpdk-dev]='libdpdk >= 22.11' [libibverbs-dev]=libibverbs [librdmacm-dev]=librdmacm
	[libibumad-dev]=libibumad
	[libisal-dev]=libisal [libinih-dev]=inih [libjansson-dev]=jansson [libpcap-dev]=libpcap
	[libbpf-dev]=libbpf [libelf-dev]=libelf [libxdp-dev]=libxdp [libmnl-dev]=libmnl
	[liburing-dev]=liburing [uuid-dev]=uuid [libsqlite3-dev]=sqlite3 [libcurl4-openssl-dev]=libcurl
	[libxxhash-dev]=libxxhash [zlib1g-dev]=zlib [libcriterion-dev]=criterion [valgrind]=valgrind
)
# The packages that a vendor may have built its own of.
VENDORS='dpdk|librte|rdma-core|ibverbs|rdmacm|ibumad|mlnx|doca'

is_installed() {
	dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

is_there() {
	[[ $1 == libdpdk-dev ]] || ! is_installed "$1" || return 0
	case $1 in
	# Beside a vendor's DPDK it counts as present, since installing it would bring Debian's DPDK.
	dpdk-dev) is_there libdpdk-dev && ! is_installed libdpdk-dev ;;
	ninja-build) command -v ninja >/dev/null ;;
	gcc | clang | meson | pkg-config | doxygen) command -v "$1" >/dev/null ;;
	*) [[ -n ${MODULES[$1]:-} ]] && pkg-config --exists "${MODULES[$1]}" 2>/dev/null ;;
	esac
}

# For a system without apt. It fails for what is certainly missing, and only mentions the packages
# that it has no way to look for.
list_needs() {
	local package sure=() unsure=()

	for package; do
		case $package in
		ninja-build | gcc | clang | meson | pkg-config | doxygen) sure+=("${package%-build}") ;;
		libc6-dev) ;;
		*) [[ -n ${MODULES[$package]:-} ]] && sure+=("${MODULES[$package]} (with headers)") ||
			unsure+=("$package") ;;
		esac
	done
	((${#unsure[@]} == 0)) || echo "./dev: this job also uses what Debian calls: ${unsure[*]}" >&2
	((${#sure[@]} == 0)) ||
		die "there is no apt here. Install these, and try again:$(printf '\n  %s' "${sure[@]}")"
}

install_packages() {
	local as_root=() replaced

	((EUID == 0)) || as_root=(sudo)
	command -v "${as_root[0]:-apt-get}" >/dev/null || return
	"${as_root[@]}" apt-get update -qq || return
	replaced=$(LC_ALL=C apt-get install --simulate --no-install-recommends "$@" |
		sed -nE "s/^(Inst|Remv) ([^ ]*($VENDORS)[^ ]*) \[.*/\2/p" | xargs)
	[[ -z $replaced ]] ||
		die "installing $* would replace $replaced, which it never does." \
			"If that is what you want, as root run: apt-get install $*"
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends --no-remove "$@"
}

need() {
	local package missing=()

	# pkg-config comes first, because it is what finds a vendor's libraries.
	[[ $* == pkg-config || ! -d /opt/mellanox && -z ${PKG_CONFIG_PATH:-} ]] || need pkg-config
	for package; do
		is_there "$package" || [[ " ${missing[*]} " == *" $package "* ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	if ! command -v apt-get >/dev/null; then
		list_needs "${missing[@]}"
		return
	fi
	echo "./dev: installing ${missing[*]}" >&2
	install_packages "${missing[@]}" >/dev/null ||
		die "they could not be installed. As root, run: apt-get install ${missing[*]}"
	[[ " $* " != *" libdpdk-dev "* ]] || is_there libdpdk-dev || ! is_installed libdpdk-dev ||
		die "this system's DPDK is too old: uroce needs 22.11 or later. PKG_CONFIG_PATH names another"
}
