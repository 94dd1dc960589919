"""Cuts the paths that we call, and all that they refer to, out of GitHub's OpenAPI description."""

import json
import re
import sys

WANTED = re.compile(r".*/actions/runners(/\{runner_id\}/labels(/\{name\})?)?"
                    r"|/(orgs|repos)/.*/installation|/app/installations/.*/access_tokens"
                    r"|/repos/.*/(runs/\{run_id\}/(jobs|rerun-failed-jobs)|jobs/\{job_id\}/rerun"
                    r"|check-runs/.*/annotations)")

with open(sys.argv[1]) as file:
    whole = json.load(file)
cut = {"openapi": whole["openapi"], "info": whole["info"], "components": {},
       "paths": {path: item for path, item in whole["paths"].items() if WANTED.fullmatch(path)}}
pending = [cut["paths"]]
while pending:
    for kind, name in re.findall(r'"#/components/(\w+)/([^"]+)"', json.dumps(pending.pop())):
        if name not in cut["components"].setdefault(kind, {}):
            cut["components"][kind][name] = whole["components"][kind][name]
            pending.append(whole["components"][kind][name])
json.dump(cut, sys.stdout)
