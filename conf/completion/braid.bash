# Completion for all of braid's programs. Commands and options come from the program's own help.
# shellcheck shell=bash

# Prints what may stand in place of the last of these words, which begin with the program.
_braid_words() {
	local program=$1 last=${!#} typed="${*:2:$#-2} " help commands='' command chosen=''

	help=$("$program" --help 2>/dev/null) || return 0
	case ${program##*/} in
	braid) commands=$(sed -En 's/^  ([a-z]+( [a-z]+)?)  .*/\1/p' <<<"$help") ;;
	braid-net) commands=$(sed -En 's/^  ([a-z]+).*/\1/p' <<<"$help") ;;
	esac
	while read -r command; do
		if [[ $typed == "$command "* ]]; then
			chosen=$command
		elif [[ " $command" == " ${typed# }"* ]]; then
			command=${command#"${typed# }"}
			echo "${command%% *}"
		fi
	done <<<"$commands"
	[[ $last == -* ]] || return 0
	if [[ $chosen && ${program##*/} == braid-net ]]; then
		grep "^  $chosen " <<<"$help" | grep -oE -- '--[a-z-]+'
		return 0
	fi
	# shellcheck disable=SC2086 # a command may be two words
	[[ -z $chosen ]] || help=$("$program" $chosen --help 2>/dev/null)
	grep -oE '^ +-[[:alnum:]-]+(, -[[:alnum:]-]+)*' <<<"$help" | grep -oE -- '-[^,]+'
}

_braid() {
	local words

	words=$(_braid_words "${COMP_WORDS[@]:0:COMP_CWORD+1}")
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "${COMP_WORDS[COMP_CWORD]}")
}

complete -o default -F _braid braid braid-url-copy braid-plot braid-server braid-net
