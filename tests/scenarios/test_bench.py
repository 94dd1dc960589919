"""`make bench` must time every command and route."""

import re
import subprocess

from bench import commands
from support.rig import BUILD, SOURCE


def help_of(program):
    return subprocess.check_output([BUILD / program, "--help"], text=True)


def first_words(cases):
    return {case.split()[0] for case in cases}


def test_every_command_is_timed():
    offered = set(re.findall(r"(?m)^  ([a-z]+) ", help_of("runner-health")))
    assert first_words([*commands.COMMANDS, commands.TEST_COMMAND]) == offered | {"--version"}


def test_every_command_of_the_hook_program_is_timed():
    usages = re.findall(r"(?m)^(?:Usage:| +) runner-health-hook (\S+)",
                        help_of("runner-health-hook"))
    assert first_words(commands.HOOK_COMMANDS) == set("|".join(usages).split("|"))


def test_every_route_is_timed():
    table = (SOURCE / "daemon/api/routes.c").read_text()
    served = re.findall(r'\.method = "(\w+)",\s+\.path = "(.+?)"', table)
    assert len(served) == table.count(".handle = ")
    timed = {commands.TEST_ROUTE, *(route for route, _ in commands.ROUTES)}
    assert timed == {*map(" ".join, served), commands.EMPTY_REQUEST}
