"""Debian's kernels in qemu, with braid's modules. A guest sees this machine's files read-only, and
has no network but its own namespaces."""

import fcntl
import lzma
import shutil
from pathlib import Path

from harness.programs import BRAID, BUILD, NET, ROOT, SERVER, environment, run, tool

KERNELS = ROOT / "build/kernels"
SERIES = ["6.1", "6.12"]

INIT = f"""#!/busybox sh
/busybox --install -s /bin
work=$(cat /directory)
for module in /modules/*; do insmod $module; done
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,cache=loose,ro root /host
mount -t 9p -o $options work /host$work
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t cgroup2 cgroups /host/sys/fs/cgroup
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run
ln -s /proc/self/fd /host/dev/fd
printf '#!/bin/sh\\nexec /bin/chroot /host /sbin/modprobe -d {KERNELS} "$@"\\n' >/modprobe
chmod +x /modprobe
echo /modprobe >/host/proc/sys/kernel/modprobe
chroot /host /bin/bash $work/script >/host$work/log 2>&1
echo $? >/host$work/status
poweroff -f
"""

# Two senders, a and c, and a receiver, b, around the router r. The bottleneck is r's device "to-b".
PRELUDE = f"""
set -eu
export PATH=/usr/sbin:/usr/bin:{BRAID.parent}:{SERVER.parent}:{NET.parent}
export TC_LIB_DIR={BUILD}/lib/kernel TMPDIR=/run
cd "${{0%/*}}"
on() {{ nsenter --net=/run/netns/$1 "${{@:2}}"; }}
ip netns add r
on r sysctl -q net.ipv4.ip_forward=1
number=1
for host in a b c; do
    ip netns add $host
    on r ip -batch - <<<"link add to-$host type veth peer name eth netns $host
        address add 10.0.$number.1/24 dev to-$host
        link set to-$host up"
    on $host ip -batch - <<<"address add 10.0.$number.2/24 dev eth
        link set eth gso_max_segs 1 up
        route add default via 10.0.$number.1"
    number=$((number + 1))
done
await_port() {{ until on b ss -Hltn "sport = $1" | grep -q .; do sleep 0.1; done; }}
"""


def prepare(series):
    """Returns the release, with the modules built by its own headers and in its module tree."""
    KERNELS.mkdir(parents=True, exist_ok=True)
    with open(KERNELS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(ROOT / "packaging/fetch-kernels.sh", KERNELS, env=environment(), timeout=600)
        release = (KERNELS / series).read_text().strip()
        source = KERNELS / f"source-{series}"
        shutil.copytree(ROOT / "lib/kernel", source, dirs_exist_ok=True)
        headers = KERNELS / f"usr/src/linux-headers-{release}"
        flags = [f"M={source}/qdisc", "CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-Werror"]
        run("make", "-j2", "-C", headers, *flags, "modules", env=environment())
        modules = KERNELS / f"lib/modules/{release}"
        for module in source.glob("qdisc/*.ko"):
            shutil.copy(module, modules / "kernel")
        if not (modules / "modules.dep").exists():
            run(tool("depmod"), "-b", KERNELS, release, env=environment())
    return release


def make_initramfs(release, work):
    root = work / "initramfs"
    for name in ("bin", "host", "modules"):
        (root / name).mkdir(parents=True)
    line = ["-d", KERNELS, "-S", release, "-Da", "virtio_pci", "9pnet_virtio", "9p"]
    listed = run(tool("modprobe"), *line, env=environment()).stdout.decode().splitlines()
    paths = dict.fromkeys(one[7:].strip() for one in listed if one.startswith("insmod "))
    for number, path in enumerate(paths):
        data = Path(path).read_bytes()
        (root / f"modules/{number:02}").write_bytes(
            lzma.decompress(data) if path.endswith(".xz") else data
        )
    shutil.copy(KERNELS / "bin/busybox", root)
    (root / "directory").write_text(str(work))
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    archive = run("sh", "-c", "find . | cpio -o -H newc", env=environment(), cwd=root).stdout
    (work / "initramfs.cpio").write_bytes(archive)


def boot(release, work, script, own_clock=False):
    """Runs a bash script after PRELUDE, in the directory work. With its own clock a guest counts
    instructions, so its results do not depend on this machine's speed or load."""
    make_initramfs(release, work)
    (work / "script").write_text(PRELUDE + script)
    share = "local,security_model=none,multidevs=remap"
    console = run(
        tool("qemu-system-x86_64"),
        *["-accel", "tcg", "-cpu", "max", "-smp", "1", "-m", "1024", "-nic", "none"],
        *["-display", "none", "-monitor", "none", "-serial", "stdio", "-no-reboot"],
        *["-icount", "shift=0,sleep=off"] * own_clock,
        *["-kernel", KERNELS / f"boot/vmlinuz-{release}", "-initrd", work / "initramfs.cpio"],
        *["-append", "console=ttyS0 loglevel=5 panic=-1 panic_on_warn=1 mitigations=off"],
        *["-virtfs", f"{share},path=/,mount_tag=root,readonly=on"],
        *["-virtfs", f"{share},path={work},mount_tag=work"],
        env=environment(),
        timeout=1800 if own_clock else 400,
    ).stdout.decode(errors="replace")
    assert (work / "status").exists(), console
    assert (work / "status").read_text() == "0\n", (work / "log").read_text() + console
