"""Writes the reference pages, the manual pages and the sample config from the product's tables."""

import itertools
import json
import re
import subprocess

from support.rig import BUILD, SOURCE
from tools import manuals

NOTE = "<!-- `make docs` writes everything below this line. -->\n"
REACH = {"node": "", "runner": "section", "env": "section, `.env`"}


def ask(*arguments):
    command = [BUILD / "runner-health", *arguments, "--json"]
    return json.loads(subprocess.check_output(command))


def rules(text):
    """A paragraph with many rules reads better as a list of them."""
    items = re.split(r"(?<=\.) (?=Fails|Warns|Also|Unknown)", text)
    return "".join(f"\n  - {item}" for item in items) if len(items) > 3 else f" {text}"


def checks():
    text = ""
    for check in ask("explain"):
        required = " Required: without it, the verdict is unknown." * check["required"]
        text += f"\n## {check['check']}\n\n{check['summary']}{required}\n\n"
        for title, key in (("Reads", "reads"), ("Limits", "limits"), ("Clears", "clears"),
                           ("What to do", "action")):
            text += f"- **{title}:**{rules(check[key])}\n"
    return text


def setting_cells(row):
    choices = f" One of {row['choices'].replace('|', ', ')}." if row["choices"] else ""
    default = f"`{row['default']}`" if row["default"] else ""
    return f"`{row['key']}`", default, row["description"] + choices, REACH[row["reach"]]


def settings():
    text = ""
    rows = (row for row in ask("config", "--sample")["settings"] if row["section"] != "checks")
    for section, group in itertools.groupby(rows, lambda row: row["section"]):
        table = [setting_cells(row) for row in group]
        width = 4 if any(reach for *_, reach in table) else 3
        text += f"\n## [{section}]\n\n"
        for cells in ("Key", "Default", "Meaning", "Per runner"), ("---",) * 4, *table:
            text += f"| {' | '.join(cells[:width])} |\n"
    return text


def pages():
    for name, generate in ("checks", checks), ("settings", settings):
        path = SOURCE / f"docs/{name}.md"
        yield path, path.read_text().split(NOTE)[0] + NOTE + generate()
    yield SOURCE / "config/runner-health.conf", manuals.run("runner-health", "config", "--sample")
    yield from manuals.pages(ask("config", "--sample")["settings"])


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
