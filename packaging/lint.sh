#!/bin/sh
# Runs every linter on the whole project.
#   lint.sh BUILD_DIRECTORY
set -eu

sources() {
	git ls-files --cached --others --exclude-standard -z -- "$@"
}

venv=build/venv
if [ ! -x $venv/bin/mypy ]; then
	/usr/bin/python3 -m venv $venv
	$venv/bin/pip install --quiet ruff==0.17.8 mypy==2.5.0
fi

sources '*.c' '*.h' | xargs -0 clang-format --dry-run --Werror
sources '*.sh' .ci/run | xargs -0 shellcheck
$venv/bin/ruff check --quiet
$venv/bin/ruff format --check --quiet
sources '*.py' ':!tests' | xargs -0 --no-run-if-empty $venv/bin/mypy
sources '*.c' ':!docs' | xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p "$1"
# The examples name the headers as they are installed.
mkdir -p build/headers/braid
cp lib/sched/*.h lib/engine/bundle/bundle.h build/headers/braid
clang-tidy --quiet docs/examples/*.c -- -Ibuild/headers
