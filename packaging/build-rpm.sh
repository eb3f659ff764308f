#!/bin/sh
# Builds the source and binary RPMs into a directory. Further options go to rpmbuild.
#   build-rpm.sh DIRECTORY [OPTION...]
set -eu

packages=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

version=$("$(dirname "$0")/source.sh" "$work")
mkdir "$work/SOURCES"
tar -czf "$work/SOURCES/braid-$version.tar.gz" -C "$work" "braid-$version"
sed "s/@VERSION@/$version/" "$(dirname "$0")/braid.spec.in" >"$work/braid.spec"
# Where dpkg keeps the packages, rpm cannot tell what is installed.
! command -v dpkg-query >/dev/null || set -- --nodeps --dbpath "$work/database" "$@"
rpmbuild -ba --define "_topdir $work" "$@" "$work/braid.spec"
mkdir -p "$packages"
mv -t "$packages" "$work"/SRPMS/*.rpm "$work"/RPMS/*/*.rpm
echo "The packages are in $packages."
