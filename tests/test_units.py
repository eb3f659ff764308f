"""Runs the C tests in unit/."""

import pytest

from harness.programs import BUILD, environment, run

UNIT = BUILD / "tests/unit-tests"


@pytest.mark.parametrize("name", run(UNIT, env=environment()).stdout.decode().split())
def test_unit(site, tmp_path, name):
    run(UNIT, name, env=site.client_env(), cwd=tmp_path)
