#!/bin/sh
# Starts a server on loopback with throwaway credentials, and copies a real tree there and back.
#   demo.sh BUILD_DIRECTORY [TREE]
# shellcheck disable=SC1090,SC1091 # the .env files are made here
set -eu

build=$(realpath "$1")
tree=${2:-/usr/include}
PATH=$build/client:$build/server:$PATH
work=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; chmod -R u+w "$work"; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

show() {
	printf '\n$ %s\n' "$*"
	"$@"
}

show braid cred init --quiet "$work/site"

as_root=
[ "$(id -u)" != 0 ] || as_root=-allow-root
printf '\n$ braid-server -p 0 -control-interface 127.0.0.1 %s &\n' "$as_root"
mkfifo "$work/banner"
(. "$work/site/server.env" && exec braid-server -p 0 -control-interface 127.0.0.1 $as_root) \
	>"$work/banner" &
server=$!
read -r banner <"$work/banner"
echo "$banner"

. "$work/site/users/$(id -un)/client.env"
url=gsiftp://localhost:${banner##*:}$work/server
show braid cp -r "$tree/" "$url"
show braid ls -l "$url" | head -n 8
show braid cp -r "$url/" "$work/back"
show diff -r --no-dereference "$tree" "$work/back"
printf 'The copy is identical: %s files and %s went up and came back, encrypted and verified.\n' \
	"$(find "$work/back" ! -type d | wc -l)" "$(du -sh --apparent-size "$work/back" | cut -f1)"
