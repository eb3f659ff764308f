#!/bin/sh
# Runs every linter on the whole project.
#   lint.sh BUILD_DIRECTORY
set -eu

sources() {
	git ls-files --cached --others --exclude-standard -z -- "$@"
}

venv=build/venv

sources '*.c' '*.h' | xargs -0 clang-format-22 --dry-run --Werror
sources '*.sh' '*.bash' .ci/run | xargs -0 shellcheck
$venv/bin/ruff check --quiet
$venv/bin/ruff format --check --quiet
sources '*.py' ':!tests' | xargs -0 --no-run-if-empty $venv/bin/mypy
sources '*.c' ':!docs' ':!*.bpf.c' ':!*/sch_*.c' |
	xargs -0 -n 1 -P "$(nproc)" clang-tidy-22 --quiet -p "$1"
# The kernel's own macros break these checks.
in_kernel='--checks=-performance-no-int-to-ptr,-bugprone-sizeof-expression'
sources '*.bpf.c' | xargs -0 -I{} clang-tidy-22 --quiet "$in_kernel" --header-filter=lib/kernel/ {} -- \
	-target bpf -std=gnu23 -Ilib "-I/usr/include/$(cc -print-multiarch)"
packaging/fetch-kernels.sh build/kernels
headers=build/kernels/usr/src/linux-headers-$(cat build/kernels/6.1)
set -- -nostdinc -D__KERNEL__ -DMODULE '-DKBUILD_MODNAME="lint"' -w
for tree in "${headers%-amd64}-common" "$headers"; do
	for part in arch/x86/include include; do
		for leaf in . generated uapi generated/uapi; do
			set -- "$@" -isystem "$tree/$part/$leaf"
		done
	done
done
sources '*/sch_*.c' | xargs -0 -P 2 -I{} clang-tidy-22 --quiet "$in_kernel" --header-filter=lib/kernel/ \
	{} -- "$@" -include linux/kconfig.h -include linux/compiler_types.h
# The examples name the headers as they are installed.
mkdir -p build/headers/braid
cp lib/sched/*.h lib/cm/cm*.h lib/engine/bundle/bundle.h build/headers/braid
clang-tidy-22 --quiet docs/examples/*.c -- -Ibuild/headers
