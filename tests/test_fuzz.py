"""Runs each fuzzer in fuzz/ from its seeds, briefly. docs/fuzzing.md has the long runs."""

import re

import pytest

from harness.programs import ROOT, environment, run

FUZZ = ROOT / "tests/fuzz"
# These are slower than the rest.
RUNS = {"commands": 2000, "peer": 300, "security": 500}

pytestmark = [pytest.mark.once, pytest.mark.xdist_group("fuzz")]


@pytest.mark.parametrize("target", sorted(path.stem for path in FUZZ.glob("targets/*.c")))
def test_fuzzer_finds_nothing(target):
    runs = RUNS.get(target, 5000)
    result = run(
        FUZZ / "run.sh", target, "-seed=1", f"-runs={runs}", env=environment(), timeout=900
    )
    assert int(re.search(r"^Done (\d+) runs", result.errors, re.M)[1]) >= runs
