"""Debian's kernels in qemu, with braid's modules. A guest sees this machine's files read-only, or
has a root of its own. It has no network but its own namespaces."""

import contextlib
import fcntl
import lzma
import shutil
import tempfile
from pathlib import Path

from harness.programs import BRAID, BUILD, NET, ROOT, SERVER, environment, run, tool

KERNELS = ROOT / "build/kernels"
SERIES = ["6.1", "6.12"]
SHARE = "local,security_model=none,multidevs=remap"

START = """#!/busybox sh
/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
options=trans=virtio,version=9p2000.L,msize=512000
"""

INIT = f"""{START}
work=$(cat /directory)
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

SYSTEMD_INIT = f"""{START}
mount -t devtmpfs dev /dev
mount -t ext4 /dev/vda /host
mkdir /host/test
mount -t 9p -o $options work /host/test
cp /host/test/test.service /host/etc/systemd/system
exec switch_root /host /lib/systemd/systemd --unit=test.service --show-status=no
"""

TEST_UNIT = """[Unit]
Wants=multi-user.target
After=multi-user.target

[Service]
WorkingDirectory=/test
ExecStart=bash -c 'bash script >log 2>&1; echo $$? >status; journalctl -b >journal'
ExecStopPost=systemctl poweroff --force --force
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


@contextlib.contextmanager
def unpacked(series):
    """Gives the release, and keeps other processes from changing the kernels meanwhile."""
    KERNELS.mkdir(parents=True, exist_ok=True)
    with open(KERNELS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(ROOT / "packaging/fetch-kernels.sh", KERNELS, env=environment(), timeout=600)
        yield (KERNELS / series).read_text().strip()


def prepare(series):
    """Returns the release, with the modules built by its own headers and in its module tree."""
    with unpacked(series) as release:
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


def module_files(release, *names):
    """Those modules and all that they need, in the order of loading."""
    line = ["-d", KERNELS, "-S", release, "-Da", *names]
    listed = run(tool("modprobe"), *line, env=environment()).stdout.decode().splitlines()
    return [*dict.fromkeys(Path(one[7:].strip()) for one in listed if one.startswith("insmod "))]


def make_initramfs(release, work, init, modules):
    root = work / "initramfs"
    for name in ("bin", "dev", "host", "modules"):
        (root / name).mkdir(parents=True)
    paths = module_files(release, "virtio_pci", "9pnet_virtio", "9p", *modules)
    for number, path in enumerate(paths):
        data = path.read_bytes()
        (root / f"modules/{number:02}").write_bytes(
            lzma.decompress(data) if path.suffix == ".xz" else data
        )
    shutil.copy(KERNELS / "bin/busybox", root)
    (root / "directory").write_text(str(work))
    (root / "init").write_text(init)
    (root / "init").chmod(0o755)
    archive = run("sh", "-c", "find . | cpio -o -H newc", env=environment(), cwd=root).stdout
    (work / "initramfs.cpio").write_bytes(archive)


def emulate(release, work, *flags, timeout):
    console = run(
        tool("qemu-system-x86_64"),
        *["-accel", "tcg", "-cpu", "max", "-smp", "1", "-m", "1024", "-nic", "none"],
        *["-display", "none", "-monitor", "none", "-serial", "stdio", "-no-reboot"],
        *["-kernel", KERNELS / f"boot/vmlinuz-{release}", "-initrd", work / "initramfs.cpio"],
        *["-append", "console=ttyS0 loglevel=5 panic=-1 panic_on_warn=1 mitigations=off"],
        *["-virtfs", f"{SHARE},path={work},mount_tag=work"],
        *flags,
        env=environment(),
        timeout=timeout,
    ).stdout.decode(errors="replace")
    assert (work / "status").exists(), console
    assert (work / "status").read_text() == "0\n", (work / "log").read_text() + console


def boot(release, work, script, own_clock=False):
    """Runs a bash script after PRELUDE, in the directory work. With its own clock a guest counts
    instructions, so its results do not depend on this machine's speed or load."""
    make_initramfs(release, work, INIT, [])
    (work / "script").write_text(PRELUDE + script)
    emulate(
        release,
        work,
        *["-icount", "shift=0,sleep=off"] * own_clock,
        *["-virtfs", f"{SHARE},path=/,mount_tag=root,readonly=on"],
        timeout=1800 if own_clock else 400,
    )


def boot_systemd(release, work, root, script, modules):
    """Boots a copy of a root directory, with those modules loaded. Once it is up, a bash script
    runs in the directory work, and the journal is then left there."""
    make_initramfs(release, work, SYSTEMD_INIT, ["virtio_blk", "crc32c_generic", "ext4", *modules])
    (work / "script").write_text(script)
    (work / "test.service").write_text(TEST_UNIT)
    with tempfile.NamedTemporaryFile(prefix="braid-disk-") as disk:
        run(tool("mkfs.ext4"), "-O", "^has_journal", "-d", root, disk.name, "2G", env=environment())
        drive = f"file={disk.name},format=raw,if=virtio,cache=unsafe"
        emulate(release, work, "-drive", drive, timeout=900)
