#!/bin/bash
# Builds the fuzzers, and runs each with libFuzzer's options: for a minute if there are none.
# A file is an input to replay, and a directory keeps what is learnt. See docs/fuzzing.md.
#   run.sh [TARGET...] [-OPTION=VALUE...] [FILE... | DIRECTORY]
set -euo pipefail

here=$(dirname "$(realpath "$0")")
project=${here%/tests/fuzz}
targets=() options=() inputs=()
for word; do
	if [[ $word == -* ]]; then
		options+=("$word")
	elif [[ -f $here/targets/$word.c ]]; then
		targets+=("$word")
	else
		inputs+=("$(realpath -e "$word")")
	fi
done
((${#targets[@]})) || mapfile -t targets < <(basename -s .c "$here"/targets/*.c)
((${#options[@]})) || options=(-max_total_time=60)
[[ -f ${inputs[0]:-} ]] || inputs+=(corpus)

sanitize='-fsanitize=address,undefined,fuzzer-no-link'
flags=("$sanitize" -fno-sanitize-recover=all -gline-tables-only -Wno-unknown-warning-option)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Builds a program's parts, and prints how to link with them. From an archive, its main stays out.
parts_of() {
	ninja -t commands -s "$1" | tr ' ' '\n' >"$work/line"
	grep '\.[oa]$' "$work/line" | xargs ninja | sed -n '/^FAILED/,$p' >&2
	grep '\.o$' "$work/line" | xargs ar rc "$work/${1##*/}.a"
	echo "$work/${1##*/}.a"
	grep -E '^-l|\.(a|so)$' "$work/line"
}

# Meson knows braid's sources. Unoptimised, they build sooner and no faulty read is left out.
mkdir -p "$project/build/fuzz"
cd "$project/build/fuzz"
exec {lock}>lock
flock "$lock"
[[ -f build.ninja ]] ||
	CC=clang-22 meson setup . "$project" -Ddsi=disabled -Dkernel=disabled -Dbuildtype=plain \
		-Db_lundef=false -Dc_args="${flags[*]}" -Dc_link_args="$sanitize" >/dev/null
ninja build.ninja >/dev/null
parts_of server/braid-server >"$work/server.link"
parts_of client/braid-url-copy >"$work/client.link"

compile=(clang-22 -std=c23 "${flags[@]}" -D_GNU_SOURCE -Wall -Werror "-I$project/lib" "-I$project/client"
	-isystem /usr/include/globus)
for part in main support; do
	"${compile[@]}" -c -o "$work/$part.o" "$here/$part.c"
done
for target in "${targets[@]}"; do
	# The server and the client have names in common.
	side=client
	! grep -q '^#include ".*/server/' "$here/targets/$target.c" || side=server
	mkdir "$work/$target"
	"${compile[@]}" -fsanitize=fuzzer -no-pie -o "$work/$target/fuzzer" \
		"$here/targets/$target.c" "$work"/*.o "@$work/$side.link"
done
exec {lock}>&-

for target in "${targets[@]}"; do
	echo "Fuzzing $target" >&2
	cd "$work/$target"
	if ! UBSAN_OPTIONS=print_stacktrace=1 unshare --map-root-user ./fuzzer -max_len=8192 \
		-len_control=20 -timeout=60 -print_funcs=0 "${options[@]}" "${inputs[@]}"; then
		cp last-input "$project/build/fuzz/$target.failed"
		echo "To replay: $0 $target $project/build/fuzz/$target.failed" >&2
		exit 1
	fi
done
