#!/bin/sh
# Builds Debian's source and binary packages into a directory.
#   build-deb.sh DIRECTORY
set -eu

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
umask 022

version=$("$(dirname "$0")/source.sh" "$work")
(
	cd "$work/braid-$version"
	cp -r packaging/debian .
	cat >debian/changelog <<-END
		braid ($version) unstable; urgency=medium

		  * CHANGELOG.md lists the changes.

		 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -uRd "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
	END
	dpkg-buildpackage --no-sign
)
mkdir -p "$1"
find "$work" -maxdepth 1 -type f -exec mv -t "$1" {} +
echo "The packages are in $1."
