"""Installs a man page, with its synopsis and options taken from the program's own help.

    fill.py TEMPLATE PROGRAM VERSION PAGE

In the template, @SYNOPSIS@ stands for the help's usage lines, @HELP@ for the rest of it, and
@COMMANDS@ for the help of each command that it lists. PAGE is put below any DESTDIR.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

USAGE = re.compile(r"usage: (.*\n(?: {7}.*\n)*)", re.IGNORECASE)
OPTION = re.compile(r" +(-[\w-]+(?:, -[\w-]+)*(?: [A-Z\[][^a-z ]*)?) +(.*)")
COMMAND = re.compile(r"  ([a-z]+(?: [a-z]+)?)  +(.*)")
# A line that is indented further explains the one above it.
EXPLAINED = re.compile(r"^  (\S.*)\n((?: {8}.*\n)+)", re.MULTILINE)


def escape(text: str) -> str:
    for plain, escaped in (("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("~", r"\(ti")):
        text = text.replace(plain, escaped)
    return r"\&" + text


def entry(term: str, meaning: str) -> list[str]:
    bold = re.sub(r"(?<![\w\\])(?:\\-|[a-z])(?:\\-|[a-z0-9])*", r"\\fB\g<0>\\fR", escape(term))
    return [".TP", bold, escape(meaning)]


def paragraph(text: str) -> list[str]:
    lines = []
    in_prose = False
    for line in EXPLAINED.sub(lambda m: f"{m[1]}\t{' '.join(m[2].split())}\n", text).splitlines():
        if "\t" in line:
            lines += entry(*line.split("\t"))
        elif row := OPTION.fullmatch(line) or COMMAND.fullmatch(line):
            lines += entry(*row.groups())
        elif line.startswith(" "):
            lines += [".IP", escape(line.strip())]
        else:
            lines += [".PP"] * (not in_prose) + [escape(line)]
        in_prose = not line.startswith(" ") and "\t" not in line
    return lines


class Help:
    def __init__(self, *command: str) -> None:
        text = subprocess.check_output([*command, "--help"], text=True)
        usage = USAGE.match(text)
        if not usage:
            sys.exit(f"fill.py: the help of {' '.join(command)} does not start with its usage")
        self.synopsis = "\n.br\n".join(escape(line.strip()) for line in usage[1].splitlines())
        rest = text[usage.end() :]
        parts = [part.strip("\n") + "\n" for part in rest.split("\n\n") if part.strip()]
        self.body = "\n".join(line for part in parts for line in paragraph(part))
        self.commands = [row[1] for row in map(COMMAND.fullmatch, rest.splitlines()) if row]


def section(program: str, command: str) -> str:
    its = Help(program, *command.split())
    return f".SS {command}\n{its.synopsis}\n{its.body}"


def main(template: str, program: str, version: str, target: str) -> None:
    page = Path(template).read_text()
    top = Help(program)
    if "@COMMANDS@" in page:
        page = page.replace("@COMMANDS@", "\n".join(section(program, one) for one in top.commands))
    page = page.replace("@SYNOPSIS@", top.synopsis).replace("@HELP@", top.body)
    path = Path(os.environ.get("DESTDIR", "") + target)
    os.umask(0o022)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page.replace("@VERSION@", version))


if __name__ == "__main__":
    main(*sys.argv[1:])
