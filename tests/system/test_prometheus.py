"""The metrics, rules and dashboard, with the real Prometheus, promtool and node-exporter."""

import json
import subprocess
import urllib.error

import pytest

from sim.node import GIB
from sim.web import Web
from support import services
from support.rig import SOURCE
from support.services import DIRECT, PROMETHEUS
from support.waiting import wait_until

pytestmark = pytest.mark.prometheus


def promtool(*arguments, text=None):
    result = subprocess.run([PROMETHEUS / "promtool", *arguments], input=text, text=True,
                            capture_output=True)
    assert result.returncode == 0, result


def scrape(address):
    with DIRECT.open(f"http://{address}/metrics") as reply:
        return reply.read().decode()


@pytest.fixture
def address(rig, node):
    address = f"127.0.0.1:{services.free_port()}"
    rig.configure(f"[metrics]\nlisten = {address}\ntextfile = {rig.folder}/runner-health.prom")
    return address


def test_rules_fire_when_they_should_and_not_before():
    promtool("check", "rules", SOURCE / "packaging/prometheus/alerts.yml")
    promtool("test", "rules", SOURCE / "tests/data/alerts-test.yml")


def test_every_query_of_the_dashboard_has_data(rig, node, address):
    runners = [rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(number)).start()
               for number, name in enumerate("abcd")]
    (node.sys / "module/amdgpu/version").write_bytes(b'6"\\\t\xff\n')
    rig.leave_listeners_running()
    rig.start_daemon()
    port = services.free_port()
    services.serve(rig, "node-exporter", port, PROMETHEUS / "prometheus-node-exporter",
                   f"--web.listen-address=127.0.0.1:{port}", "--collector.disable-defaults",
                   "--collector.textfile", f"--collector.textfile.directory={rig.folder}")
    prometheus = services.Prometheus(rig, address, f"127.0.0.1:{port}")
    wait_until(lambda: len(prometheus.query("runner_health_info")) == 2, 60)

    job = runners[1].begin_job().admit()
    job.spawn(detached=True)
    job.fail().finish()
    for _ in range(4):
        runners[2].begin_job(GITHUB_JOB="other").admit().succeed().finish()
        runners[3].begin_job(GITHUB_JOB="other").admit().fail().finish()
    node.gpus[2].leak(50 * GIB)
    rig.until_verdict("unhealthy")
    node.gpus[2].leak(0)
    rig.until_verdict("healthy")
    node.gpus[0].leak(50 * GIB)
    rig.until_verdict("unhealthy")
    job = runners[0].begin_job()
    assert job.started().status == 1
    job.finish()

    def value(expression):
        expression = expression.replace("$node", address).replace("$__range", "1h")
        return [float(series["value"][1]) for series in prometheus.query(expression)]
    panels = json.loads((SOURCE / "packaging/prometheus/dashboard.json").read_text())["panels"]
    for panel in panels:
        expression = panel["targets"][0]["expr"]
        wait_until(lambda: any(number > 0 or "cleanups" in expression
                               for number in value(expression)), explain=lambda: expression)
    assert value(panels[0]["targets"][0]["expr"]) == [0.125]
    wait_until(lambda: value('runner_health_jobs_total{outcome="refused",runner="a"}') == [1, 1])
    assert value("node_textfile_scrape_error") == [0]
    promtool("check", "metrics", text=scrape(address))


def test_series_of_a_full_node_are_as_many_as_the_manual_says(rig, node, address):
    for number in range(8):
        rig.add_runner(f"r{number}", ROCR_VISIBLE_DEVICES=str(number)).start()
    rig.start_daemon()
    count = sum(not line.startswith("#") for line in scrape(address).splitlines())
    assert f"has {count} series" in (SOURCE / "docs/monitoring.md").read_text()


def test_tcp_address_serves_nothing_else_and_a_taken_one_is_only_a_problem(rig, address):
    rig.start_daemon()
    for path, data, status in (("v1/status", None, 404), ("v1/hold", b"{}", 404),
                               ("healthz", None, 404), ("metrics", b"{}", 405)):
        with pytest.raises(urllib.error.HTTPError, match=str(status)):
            DIRECT.open(f"http://{address}/{path}", data)

    rig.configure(f"[metrics]\nlisten = {Web(rig).url[7:]}\ntextfile = /nonexistent/x.prom")
    rig.reload()
    report = rig.until(lambda report: len(report["problems"]) == 2)
    assert "already in use" in report["problems"][0] and report["verdict"] == "healthy"
    assert not services.is_listening(int(address.split(":")[1]))


def test_node_without_a_driver_or_a_runner_shows_as_dead(rig, node, address):
    rig.start_daemon()
    node.unload_driver()
    rig.until_verdict("unhealthy")
    text = scrape(address)
    assert 'node_unhealthy_since_timestamp_seconds{check="gpu.driver"}' in text
    assert f'gpu_healthy{{gpu="{node.gpus[0].address}"}} 0' in text
