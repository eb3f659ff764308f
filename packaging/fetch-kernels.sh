#!/bin/sh
# Unpacks Debian's kernels and their headers, for the modules' linting and for guests. It installs
# nothing. DIRECTORY/SERIES is then a file with that series' release.
#   fetch-kernels.sh DIRECTORY
set -eu

mkdir -p "$1"
cd "$1"
[ ! -e 6.12 ] || exit 0

needs() {
	apt-cache depends "$1" | sed -n "s/^ *Depends: \\($2.*\\)/\\1/p"
}

image_of() {
	needs "$1" linux-image-
}

[ -n "$(image_of linux-image-6.12-amd64)" ] || apt-get update -qq
old=$(image_of linux-image-amd64)
new=$(image_of linux-image-6.12-amd64)
packages=busybox-static
for image in "$old" "$new"; do
	headers=linux-headers-${image#linux-image-}
	packages="$packages $image $headers $(needs "$headers" linux-headers-)"
	packages="$packages $(needs "$headers" linux-kbuild-)"
done
# shellcheck disable=SC2086 # a list of words
apt-get download -qq -o APT::Sandbox::User="$(id -un)" $packages

# Most of an image is drivers that a guest has no use for.
# shellcheck disable=SC2016 # the inner shell expands it
printf '%s\n' ./*.deb | xargs -n 1 -P 2 sh -c \
	'dpkg-deb --fsys-tarfile "$0" | tar x --exclude=gpu --exclude=sound --exclude=media \
		--exclude=ethernet --exclude=wireless --exclude=scsi --exclude=doc && rm "$0"'
for image in "$old" "$new"; do
	release=${image#linux-image-}
	sed -i "s| /usr/src/| $PWD/usr/src/|" "usr/src/linux-headers-$release/Makefile"
	echo "$release" >"$(echo "$release" | cut -d. -f1,2)"
done
