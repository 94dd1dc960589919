"""A stateful stand-in for one workflow run in GitHub's REST API: its jobs, and their re-runs."""

import re
from urllib.parse import parse_qsl, urlsplit

from sim.github import NOT_FOUND, WHEN
from sim.web import Web

LINK = "https://x.example"
# Small, so that every list has several pages.
PAGE_SIZE = 2


class WorkflowRun(Web):
    id, token = 7, "ghs_of_the_workflow"

    def __init__(self, rig):
        super().__init__(rig, self.route)
        self.public_url, self.attempt, self.jobs, self.annotations = self.url, 1, [], {}

    def add_job(self, name, conclusion, *annotations):
        """Each annotation is a title and a message."""
        number = 2**35 + len(self.jobs)
        self.jobs.append({
            "id": number, "name": name, "conclusion": conclusion, "status": "completed",
            "run_id": self.id, "run_attempt": self.attempt, "node_id": "x", "head_sha": "0" * 40,
            "check_run_url": f"{LINK}/check-runs/{number + 1000}", "labels": [],
            **dict.fromkeys(["url", "run_url", "html_url"], LINK),
            **dict.fromkeys(["created_at", "started_at", "completed_at"], WHEN),
            **dict.fromkeys(["runner_id", "runner_name", "runner_group_id", "runner_group_name",
                             "workflow_name", "head_branch"])})
        self.annotations[number + 1000] = [{
            "title": title, "message": message, "path": ".github", "annotation_level": "failure",
            "start_line": 1, "end_line": 1, "start_column": None, "end_column": None,
            "raw_details": None, "blob_href": LINK} for title, message in annotations]

    def running(self):
        return [job["name"] for job in self.jobs if job["status"] == "queued"]

    def page(self, url, items, wrap=lambda some: some):
        number = int(dict(parse_qsl(url.query)).get("page", 1))
        link = "Link", f'<{self.public_url}{url.path}?page={number + 1}>; rel="next"'
        return (200, wrap(items[PAGE_SIZE * (number - 1):PAGE_SIZE * number]),
                *[link] * (PAGE_SIZE * number < len(items)))

    def rerun(self, jobs):
        if self.running():
            return 403, {"message": "This workflow is already running"}
        self.attempt += 1
        for job in jobs:
            job.update(status="queued", conclusion=None, run_attempt=self.attempt)
        return 201, {}

    def route(self, request):
        url = urlsplit(request.path)
        call = f"{request.method} {url.path.removeprefix('/repos/example/project')}"
        if request.headers.get("Authorization", "").split()[1:] != [self.token]:
            return 401, {"message": "Bad credentials"}
        if call == f"GET /actions/runs/{self.id}/jobs":
            return self.page(url, self.jobs,
                             lambda some: {"total_count": len(self.jobs), "jobs": some})
        if match := re.fullmatch(r"GET /check-runs/(\d+)/annotations", call):
            return self.page(url, self.annotations[int(match[1])])
        if match := re.fullmatch(r"POST /actions/jobs/(\d+)/rerun", call):
            return self.rerun([job for job in self.jobs if job["id"] == int(match[1])])
        if call == f"POST /actions/runs/{self.id}/rerun-failed-jobs":
            return self.rerun([job for job in self.jobs if job["conclusion"] != "success"])
        return NOT_FOUND
