"""Writes the reference pages, the manual pages and the sample config from the product's tables."""

import json
import subprocess

from support.rig import BUILD, SOURCE
from tools import manuals

NOTE = "<!-- `make docs` writes everything below this line. -->\n"
REACH = {"node": "", "runner": "section", "env": "section, `.env`"}


def ask(*arguments):
    command = [BUILD / "runner-health", *arguments, "--json"]
    return json.loads(subprocess.check_output(command))


def checks():
    text = ""
    for check in ask("explain"):
        required = " Required: without it, the verdict is unknown." * check["required"]
        text += f"\n## {check['check']}\n\n{check['summary']}{required}\n\n"
        for title, key in (("Reads", "reads"), ("Limits", "limits"), ("Clears", "clears"),
                           ("What to do", "action")):
            text += f"- **{title}:** {check[key]}\n"
    return text


def settings():
    text, section = "", None
    for row in ask("config", "--sample")["settings"]:
        if row["section"] == "checks":
            continue
        if row["section"] != section:
            section = row["section"]
            text += (f"\n## [{section}]\n\n| Key | Default | Meaning | Per runner |\n"
                     "|---|---|---|---|\n")
        choices = f" One of {row['choices'].replace('|', ', ')}." if row["choices"] else ""
        default = f"`{row['default']}`" if row["default"] else ""
        text += (f"| `{row['key']}` | {default} | {row['description']}{choices} "
                 f"| {REACH[row['reach']]} |\n")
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
