"""The survey's inputs. Each function makes one at the path that it is given."""

import os
import random
import shutil
from pathlib import Path

from harness.files import GIB, MIB, sample

from .rows import make_tree


def files_in(path):
    return sorted(one for one in path.rglob("*") if one.is_file()) if path.is_dir() else [path]


def file_of(size):
    return lambda path: sample(path, size)


def system_tree(*directories):
    """Without its links, since the peers do not treat those alike."""

    def links(directory, names):
        return [name for name in names if Path(directory, name).is_symlink()]

    def make(path):
        for directory in directories:
            shutil.copytree(directory, path / directory.replace("/", "-")[1:], ignore=links)

    return make


def mix(large_size):
    """Three huge files among 5,000 of up to 2 kB."""

    def make(path):
        chance = random.Random(3)
        make_tree(path, [chance.randrange(2000) for _ in range(5000)], 70)
        for number in range(3):
            sample(path / f"d{number * 30}/huge", large_size, seed=number)

    return make


def files_of(count, size, per_directory=50):
    def make(path):
        for number in range(count):
            (directory := path / f"d{number // per_directory}").mkdir(parents=True, exist_ok=True)
            sample(directory / f"f{number}", size + number, seed=number)

    return make


def wide(count):
    return lambda path: make_tree(path, [10] * count, count)


def sparse_image(path):
    """4 GiB, of which 2,000 stretches of up to 256 KiB hold data."""
    chance = random.Random(4)
    with open(path, "wb") as image:
        image.truncate(4 * GIB)
        for place in chance.sample(range(4 * GIB // MIB), 2000):
            os.pwrite(image.fileno(), chance.randbytes(4096 * chance.randrange(1, 65)), place * MIB)
