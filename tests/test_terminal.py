"""The progress display, as tmux shows it."""

import re
import shlex
import signal
import subprocess
import time

import pytest

from harness.files import MIB, sample
from harness.programs import BRAID, assert_no_sanitizer_report, environment, run, tool
from harness.servers import wait_until

SLOW_COPY = f"{shlex.quote(str(BRAID))} cp --bwlimit 100K"
FIGURES = r"[\d.]+ \w+/8.0 MiB  [\d.]+ \w+/s"
BAR = rf"\[#*\.+\] +\d+% {FIGURES}  \S+ left  0/1 files"


class Terminal:
    def __init__(self, directory):
        self.directory = directory

    def tmux(self, *words, **options):
        command = [tool("tmux"), "-f", "/dev/null", "-S", "socket", *words]
        return run(*command, env=environment(), cwd=self.directory, **options).stdout.decode()

    def start(self, script, columns=100):
        """Empty rows come first, since tmux scrolls its top rows away when others wrap."""
        shell = ["bash", "-c", f"trap : INT; yes '' | head; {script}; echo ended; read"]
        self.tmux("new-session", "-d", "-x", columns, "-y", 24, *shell)

    def shows(self, pattern):
        """Waits until that is all there is, with wrapped rows joined."""

        def matches():
            time.sleep(0.04)  # each look starts a process
            text = self.tmux("capture-pane", "-p", "-J", "-S", "-")
            assert_no_sanitizer_report(text)
            return re.fullmatch(pattern, re.sub(" +\n", "\n", text).strip())

        wait_until(matches)


@pytest.fixture
def terminal(tmp_path):
    sample(tmp_path / "source", 8 * MIB)
    yield (terminal := Terminal(tmp_path))
    terminal.tmux("kill-server", status=None)


def test_the_bar_follows_the_window_and_gives_way_to_an_error(terminal):
    terminal.start(f"{SLOW_COPY} source copy", columns=200)
    terminal.shows(BAR)
    terminal.tmux("resize-window", "-x", 34)
    terminal.shows(FIGURES)
    terminal.tmux("send-keys", "C-c")
    terminal.shows("braid: interrupted .*resumes\n+ended")


def test_a_pipe_has_no_percentage_and_a_summary_replaces_the_bar(terminal):
    terminal.start(f"(echo text; read) | {SLOW_COPY} - copy")
    terminal.shows(r"\[\.+\]  --% .*")
    terminal.tmux("send-keys", "C-d")
    terminal.shows("Copied 1 file, 5 B, in .*\nended")


def test_the_bar_leaves_a_question_of_ssh_alone(terminal, tmp_path):
    (tmp_path / "ask").write_text(
        "printf Password: >/dev/tty; sleep 0.5; printf ' (waited)' >/dev/tty; read x </dev/tty\n"
        f"exec {shlex.quote(str(BRAID))} remote\n"
    )
    terminal.start(f"{SLOW_COPY} -p0 -e 'sh ask' source localhost:{tmp_path}/copy")
    terminal.shows(r"Password: \(waited\)")
    terminal.tmux("send-keys", "Enter")
    terminal.shows(rf"Password: \(waited\)\n{BAR}")


@pytest.mark.parametrize(
    "copy",
    ["TERM=dumb {} - copy", "set -m; {} - copy <&0 & wait", "{} - -"],
    ids=["dumb", "background", "data on the terminal"],
)
def test_where_there_is_no_bar(terminal, copy):
    """A bar would move the cursor back, and the word before it would be lost."""
    terminal.start(f"printf 'kept '; exec 3< <(sleep 0.5); {{ {copy.format(SLOW_COPY)}; }} <&3")
    terminal.shows("(?s)kept Copied 1 file.*ended")


def test_a_piped_list_keeps_up_with_the_copy(braid, tmp_path):
    (root := tmp_path / "tree").mkdir()
    sample(root / "file", 8 * MIB)
    words = ["cp", "-rv", "--bwlimit=100K", root, tmp_path / "to"]
    with braid.start(*words, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline().endswith(b"/to/tree/\n")
        job.terminate()
        assert job.wait() == -signal.SIGTERM
