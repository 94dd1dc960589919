"""Writes the manual pages from the programs' own help and tables, and the texts in docs/man."""

import re
import subprocess

from support.rig import BUILD, SOURCE


def run(program, *arguments):
    return subprocess.check_output([BUILD / program, *arguments], text=True)


def roff(text):
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return r"\&" * text.startswith(".") + re.sub(r"`(.*?)`", r"\\fB\1\\fR", text)


def entry(term, text):
    return f".TP\n\\fB{roff(term)}\\fR\n{roff(text)}\n"


def options(help_text):
    return {" ".join(match[1].split()): match[2] for match in re.finditer(
        r"^  (--[a-z-]+(?: [A-Z][A-Z,.]*(?= ))?) +(.*)", help_text, re.MULTILINE)}


def commands():
    overview, text = run("runner-health", "--help"), ""
    for name in re.findall(r"^  ([a-z]+) ", overview, re.MULTILINE):
        own = run("runner-health", name, "--help")
        usage, summary = own.splitlines()[:2]
        text += f".SS {roff(usage.split(' ', 2)[2].strip())}\n{roff(summary)}\n"
        text += "".join(entry(*item) for item in options(own).items()
                        if item[0] not in options(overview))
    return text


def settings(rows):
    text, section = "", None
    for row in rows:
        if row["section"] != section:
            section = row["section"]
            text += f".SS [{section}]\n"
        choices = f" One of {row['choices'].replace('|', ', ')}." if row["choices"] else ""
        text += entry(f"{row['key']} = {row['default']}".strip(),
                      ((row["description"] or "") + choices).strip())
    return text


def pages(rows):
    parts = {
        "@COMMANDS@\n": commands(), "@SETTINGS@\n": settings(rows),
        "@OPTIONS@\n": "".join(entry(*item) for item in
                               options(run("runner-health", "--help")).items()),
        "@DAEMON_OPTIONS@\n": "".join(entry(*item) for item in
                                      options(run("runner-healthd", "--help")).items())}
    for source in sorted((SOURCE / "docs/man").glob("*.in")):
        text = source.read_text()
        for mark, part in parts.items():
            text = text.replace(mark, part)
        yield source.with_suffix(""), f'.\\" `make docs` writes this from {source.name}.\n{text}'
