"""Sample files and trees, and comparisons of them."""

import hashlib
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

PIECE = 1 << 16
MIB = 1 << 20
GIB = 1 << 30


def sample(path, size, seed=0):
    """A cipher's stream is many times quicker to make than the random module's bytes."""
    key = hashlib.sha256(f"{size}/{seed}".encode()).digest()
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    with open(path, "wb") as file:
        for start in range(0, size, PIECE):
            file.write(stream.update(bytes(min(PIECE, size - start))))
    return path


def sparse_sample(path, size):
    """Quick to make at any size. Offsets written at intervals expose a misplaced block."""
    with open(path, "wb") as file:
        file.truncate(size)
        for offset in [*range(0, size - 32, 16 * MIB), size - 16]:
            os.pwrite(file.fileno(), f"{offset:016x}".encode(), offset)
    return path


def assert_same(first, second):
    result = subprocess.run(["cmp", first, second], capture_output=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def roomy_directory(size):
    """A temporary directory with that much space, in memory if it fits there."""
    in_memory = shutil.disk_usage("/dev/shm").free > size
    return tempfile.TemporaryDirectory(prefix="braid-", dir="/dev/shm" if in_memory else None)


def snapshot(root, exact=False):
    """What any copy keeps of each name below root; with exact, also times to the nanosecond."""
    found = {}
    for directory, subdirectories, files in os.walk(root):
        for path in (Path(directory, name) for name in subdirectories + files):
            status = path.lstat()
            if path.is_symlink():
                facts = ("link", os.readlink(path))
            else:
                content = path.read_bytes() if path.is_file() else None
                facts = (stat.filemode(status.st_mode), int(status.st_mtime), content)
            found[str(path.relative_to(root))] = (*facts, status.st_mtime_ns) if exact else facts
    return found


def hidden_files(root):
    return sorted(Path(root).rglob(".braid-*"))


def small_tree(root, count, per_directory=20):
    """Files of up to 40 kB, the first of them empty, in directories two deep."""
    for number in range(count):
        directory = number // per_directory
        path = root / f"d{directory % 3}/e {directory}/f{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        sample(path, number * 7919 % 40_000, seed=number)
    return root


def contents(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in Path(root).rglob("*") if p.is_file()}
