# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Completes from 'uroce --help' and 'uroce COMMAND --help', so that it knows what they know.

# Both read a help text. Subcommands are an indented list, or "a|b|c" in the first line.
_uroce_subcommands() {
	sed -nE '/^Example/q; s/^  ([a-z]+)  .*/\1/p; s/^(Usage:| +) uroce [a-z]+ ([a-z|]+) .*/\2/p' |
		tr '|' ' '
}

_uroce_options() {
	sed '/^Example/,$d' | grep -oE -- '--[a-z][a-z_-]*'
}

_uroce() {
	local cur prev words cword word help offered command=() i

	_init_completion -n : || return
	for ((i = 1; i < cword; i++)); do
		if [[ ${words[1]} == @(run|lab) && ${words[i]} == -- ]]; then
			_command_offset $((i + 1))
			return
		fi
	done
	help=$("$1" --help 2>/dev/null)
	for word in "${words[@]:1:cword-1}"; do
		[[ " $(_uroce_subcommands <<<"$help" | xargs) " == *" $word "* ]] || break
		command+=("$word")
		help=$("$1" "${command[@]}" --help 2>/dev/null)
	done

	if [[ $prev == --port ]]; then
		offered=$(
			echo local shm: memif: pci: auxiliary:
			for word in /sys/class/net/*; do echo {af_xdp,af_packet}:"${word##*/}"; done
		)
	elif [[ $cur == -* ]]; then
		offered="--help $(_uroce_options <<<"$help")"
	elif [[ $prev == --* ]]; then
		offered=$(sed -nE "s/^  $prev=([a-z]+\|[a-z|]+)( .*)?$/\1/p" <<<"$help" | tr '|' ' ')
	elif ((${#command[@]} == cword - 1 && cword <= 2)); then
		offered=$(_uroce_subcommands <<<"$help")
	fi
	if [[ -z $offered ]]; then
		_filedir
		return
	fi
	mapfile -t COMPREPLY < <(compgen -W "$offered" -- "$cur" | sort -u)
	[[ ${COMPREPLY[0]-} != *: ]] || compopt -o nospace 2>/dev/null
	__ltrim_colon_completions "$cur"
}

complete -F _uroce uroce
