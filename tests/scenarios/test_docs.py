"""The manual's examples, and the files that are shipped beside it."""

import ast
import os
import re
import subprocess

import pytest
import yaml

from support.rig import SOURCE
from support.services import KUBE
from support.stage import Stage, examples, missing_from
from tools import demo, reference

PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]
MAKEFILES = "".join(path.read_text() for pattern in ("Makefile", "*/*.mk", "tests/*/*.mk")
                    for path in SOURCE.glob(pattern))


def blocks(language):
    return [(page.name, text) for page in PAGES
            for text in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_reference_pages_are_current():
    for path, text in reference.pages():
        assert path.read_text() == text, "run `make docs`"


@pytest.mark.parametrize("page, text", blocks("ini"))
def test_config_example_is_valid(rig, page, text):
    rig.config.write_text(text)
    assert rig.cli("config", "--check", expect=0).stderr == ""


def test_sample_config_is_valid_with_every_default_in_force(rig):
    sample = (SOURCE / "config/runner-health.conf").read_text().split("[site")[0]
    rig.config.write_text(re.sub(r"(?m)^# ?(\w+ =|\[\w+\]$)", r"\1", sample))
    rig.cli("config", "--check", expect=0)
    assert "\ninterval = 10s" in rig.config.read_text()


@pytest.mark.parametrize("page, text", blocks("sh"))
def test_shell_example_parses_and_names_files_that_exist(page, text):
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    assert all((SOURCE / path).exists() for path in re.findall(r"packaging/\S+", text))


@pytest.mark.parametrize("page, text", blocks("python"))
def test_python_example_parses(page, text):
    assert ast.parse(text).body


@pytest.mark.parametrize("page", [*PAGES, SOURCE / "CHANGELOG.md"], ids=lambda page: page.name)
def test_each_command_target_setting_and_link_that_a_page_names_exists(rig, page):
    text = page.read_text()
    code = "\n".join(re.findall(r"```(?:sh|yaml)\n(.*?)```", text, re.DOTALL) +
                     re.findall(r"(?m)^\$ (.*)", text) +
                     re.findall(r"`([^`\n]+)`", re.sub(r"(?s)```.*?```", "", text)))
    for command, rest in re.findall(r"(?<![\w/.-])runner-health ([a-z]+)([^\n;#|]*)", code):
        known = rig.cli(command, "--help", expect=0).stdout
        assert all(f"  {option} " in known for option in re.findall(r"--[a-z-]+", rest))
    for target in re.findall(r"(?m)^make ([a-z-]+)", code):
        assert re.search(rf"(?m)^[a-z -]*\b{target}\b[a-z -]*:", MAKEFILES)
    keys = {(row["section"].split()[0], row["key"])
            for row in reference.ask("config", "--sample")["settings"]}
    assert set(re.findall(r"(?m)^\[([a-z]+)\] ([a-z_]+)", code)) - {("section", "key")} <= keys
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"(?m)^#+ (.*)", target.read_text())]), (path, anchor)


@pytest.mark.kubernetes
def test_workflows_pass_actionlint(tmp_path):
    for number, (_, text) in enumerate(blocks("yaml")):
        part = yaml.safe_load(text)
        job = {"runs-on": "self-hosted", "steps": [{"run": "true"}],
               **({"steps": part} if isinstance(part, list) else part)}
        (tmp_path / f"{number}.yml").write_text(yaml.dump({"on": "push", "jobs": {"job": job}}))
    (tmp_path / "config").write_text("self-hosted-runner: {labels: [mi300, controller]}")
    subprocess.run([KUBE / "actionlint", "-config-file", tmp_path / "config",
                    *tmp_path.glob("*.yml"), *SOURCE.glob("examples/workflow-*.yml")], check=True)


def test_playbook_parses():
    subprocess.run(["ansible-playbook", "--syntax-check", "-i", "node,", "examples/playbook.yml"],
                   cwd=SOURCE, check=True, stdin=subprocess.DEVNULL, capture_output=True,
                   env={**os.environ, "LC_ALL": "C.UTF-8"})


def test_manual_shows_what_the_demo_prints():
    """tests/incidents/test_symptoms.py does the same for the pages that need more than the demo."""
    with Stage() as stage:
        demo.play(stage)
    for page in "README.md", "docs/workflows.md", "docs/history.md", "docs/operating.md":
        assert missing_from(stage.transcript, examples(page)) == []


@pytest.mark.parametrize("line, offered", [("hi", "history"), ("hold --r", "--reason"),
                                           ("explain gpu.ra", "gpu.ras"), ("hold mi", "mi300-a")])
def test_completion(rig, node, line, offered):
    rig.add_runner("mi300-a")
    rig.start_daemon()
    script = (f". {SOURCE}/packaging/completion.bash; COMP_WORDS=({rig.bin}/runner-health {line}); "
              f'COMP_CWORD={len(line.split())}; _runner_health; echo "${{COMPREPLY[*]}}"')
    assert subprocess.check_output(["bash", "-c", script], env=rig.environment,
                                   text=True) == offered + "\n"
