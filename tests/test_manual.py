"""The man pages and shell completion, which both come from the programs' help."""

import json
import re
import sys

import pytest

from harness.programs import BRAID, NET, ROOT, SERVER, URL_COPY, environment, run

pytestmark = pytest.mark.once

PROGRAMS = {program.name: program for program in (BRAID, URL_COPY, SERVER, NET)}
PROGRAMS["braid-plot"] = ROOT / "client/plot.py"
COMPLETION = ROOT / "conf/completion"


def help_of(*command):
    return run(*command, "--help", env=environment()).stdout.decode()


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_page_has_all_of_the_help(name, tmp_path):
    (template,) = ROOT.glob(f"docs/man/{name}.?.in")
    page, program = tmp_path / template.stem, PROGRAMS[name]
    run(
        sys.executable, ROOT / "docs/man/fill.py", template, program, "1.2", page, env=environment()
    )
    shown = run("man", "--warnings", "-l", page, env=environment(MANWIDTH=80))
    assert not shown.errors
    assert not re.search("@[A-Z]+@", page.read_text())
    commands = [["cp"], ["sum"], ["cred", "proxy"]] if program == BRAID else []
    for text in (help_of(program, *command) for command in [[], *commands]):
        for line in text[len("usage:") :].splitlines():
            assert squeezed(line) in squeezed(shown.stdout.decode())
        for option in re.findall(r"^ +(?:-\w+, )?(-[\w-]+)", text, re.MULTILINE):
            assert rf"\fB{option}\fR".replace("-", r"\-") in page.read_text()


@pytest.fixture
def env(tmp_path):
    for name, program in PROGRAMS.items():
        (tmp_path / name).symlink_to(program)
    return environment(PATH=f"{tmp_path}:/usr/bin:/bin")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("braid s", "stat sum sync"),
        ("braid cred ", "info init proxy"),
        ("braid cred proxy --v", "--valid"),
        ("braid cp -r a --pa", "--parallel --path"),
        ("braid mkdir --pa", "--parents"),
        ("braid cp s", ""),
        ("braid-url-copy -rst-", "-rst-interval -rst-retries -rst-timeout"),
        ("braid-server -p 0 -restr", "-restrict-paths"),
        ("braid-plot --", "--help"),
        ("braid-net u", "unload"),
        ("braid-net router eth0 --", "--buffer --off --rate"),
    ],
)
def test_bash_completes(env, line, expected):
    script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _braid; echo "${COMPREPLY[@]}"'
    said = run("bash", "-c", script, COMPLETION / "braid.bash", *line.split(" "), env=env).stdout
    assert sorted(set(said.decode().split())) == expected.split()


def test_zsh_completes(env, tmp_path):
    """At a real prompt, where Tab must finish each word."""
    (directory := tmp_path / "completions").mkdir()
    (directory / "braid").symlink_to(COMPLETION / "braid.bash")
    text = (COMPLETION / "braid.zsh.in").read_text().replace("@program@", "braid")
    (directory / "_braid").write_text(text.replace("@bash_directory@", str(directory)))
    (tmp_path / "notes.txt").touch()
    script = r"""
        zmodload zsh/zpty
        zpty shell zsh -f
        zpty -w shell "fpath+=$0; autoload compinit; compinit -uD; echo \$((6 * 7))up"
        zpty -r shell seen '*42up*'
        zpty -w shell $'braid sy\t--dry\tnot\t\C-aecho \C-e>line; exit'
        zpty -r shell
    """
    run("zsh", "-fc", script, directory, env=env, cwd=tmp_path, status=None)
    assert (tmp_path / "line").read_text() == "braid sync --dry-run notes.txt\n"


def test_the_sysctl_file_has_what_tune_advises():
    advice = json.loads(run(NET, "tune", "--json", env=environment()).stdout)
    values = dict(re.findall("^(net.*) = (.*)", (ROOT / "conf/sysctl.conf").read_text(), re.M))
    assert values.keys() == advice.keys()
    for name, one in advice.items():
        ours, now = ([int(n) for n in text.split()] for text in (values[name], one["now"]))
        expected = map(max, ours, now, strict=True) if len(ours) > 1 else ours  # keeps higher ones
        assert one["advised"] == " ".join(map(str, expected))
