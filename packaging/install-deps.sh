#!/bin/sh
# Installs the Debian packages that a group needs and the machine lacks.
#   install-deps.sh [--check] build|deb|rpm|test|packages|bench|lint
set -eu

check=false
if [ "$1" = --check ]; then
	check=true
	shift
fi

globus='globus-gridftp-server-progs globus-gass-copy-progs openssl'
deb='build-essential debhelper dh-dkms'
rpm='rpm'
case $1 in
build)
	packages='libc6-dev meson ninja-build pkgconf libcap-dev libisal-dev libjansson-dev
		libseccomp-dev libssl-dev libsystemd-dev libunistring-dev
		libuv1-dev libglobus-gridftp-server-dev clang-22 libbpf-dev bpftool'
	[ "$(uname -m)" != x86_64 ] || packages="$packages libipsec-mb-dev"
	;;
deb) packages=$deb ;;
rpm) packages=$rpm ;;
packages) packages="$deb $rpm lintian debootstrap eatmydata e2fsprogs" ;;
test)
	packages="git man-db tmux zsh ntfs-3g
		$globus globus-proxy-utils curl strace iperf3
		iproute2 nftables rsync openssh-client openssh-server libfaketime
		gfal2-util-scripts gfal2-plugin-gridftp gfal2-plugin-file nordugrid-arc-client
		nordugrid-arc-plugins-gridftp libjglobus-gridftp-java haproxy munge slurmctld slurmd slurm-client
		libclang-rt-22-dev libjglobus-gss-java ethtool procps qemu-system-x86 cpio kmod xz-utils"
	;;
bench)
	packages="$globus rsync openssh-client openssh-server xrootd-client xrootd-server time iproute2
		gfal2-util-scripts gfal2-plugin-gridftp gfal2-plugin-file valgrind
		iperf3 procps qemu-system-x86 cpio kmod xz-utils"
	;;
lint) packages='clang-format-22 clang-tidy-22 libclang-rt-22-dev git shellcheck kmod xz-utils' ;;
*)
	echo "install-deps.sh: unknown group '$1'" >&2
	exit 2
	;;
esac

if ! command -v dpkg-query >/dev/null; then
	echo "This is not Debian. Make sure that you have the equivalents of: $packages" >&2
	exit 0
fi

missing=
for package in $packages; do
	dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
		missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if $check; then
	echo "Missing packages:$missing. Run 'make deps-$1' to install them." >&2
	exit 1
fi

echo "Installing$missing"
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
$as_root apt-get update -qq
# shellcheck disable=SC2086 # a list of words
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
