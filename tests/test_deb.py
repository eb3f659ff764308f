"""make deb."""

from harness import packages
from harness.programs import environment, run

pytestmark = packages.SHARING


def test_the_packages_are_lintian_clean(tmp_path):
    directory = packages.debs()
    assert sorted(path.name.split("_")[0] for path in directory.glob("*.deb")) == packages.NAMES
    (changes,) = directory.glob("*.changes")
    assert ".dsc" in changes.read_text()
    line = ["lintian", "--no-cfg", "--fail-on", "error,warning", changes]
    result = run(*line, env=environment(HOME=tmp_path), status=None, timeout=600)
    assert (result.stdout.decode(), result.returncode) == ("", 0), result.errors
