#!/bin/sh
# Copies the project's source to DIRECTORY/braid-VERSION, and prints the version.
#   source.sh DIRECTORY
set -eu

top=$(dirname "$0")/..
version=$(sed -n "s/^  version: '\\(.*\\)',\$/\\1/p" "$top/meson.build")
mkdir "$1/braid-$version"
tar -c -C "$top" --exclude=__pycache__ --exclude='.*_cache' --mode=a+rX,go-w \
	CHANGELOG.md LICENSE Makefile README.md meson.build meson_options.txt pyproject.toml .python-version \
	client conf docs dsi lib packaging server tests |
	tar -x -C "$1/braid-$version" --no-same-owner
echo "$version"
