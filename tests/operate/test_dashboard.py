"""Prometheus itself runs the dashboard's queries, on two scrapes of a real client."""

import json
import re
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.operate.command import ROOT
from tests.support.programs import run_program
from tests.support.tools import require

DASHBOARD = json.loads((ROOT / "examples/dashboard.json").read_text())
WORK = """
    import time, fastlock, prometheus_client
    from fastlock.prometheus import Collector
    prometheus_client.REGISTRY.register(Collector())
    client = fastlock.Client(watchdog_lease=3, metric_groups=["order"])
    client.ping()
    print(prometheus_client.generate_latest().decode(), "NEXT")
    client.batched()(lambda hold, items: items)("order:1", 1)
    with client.get_lock("order:2"):
        while not client.metrics().as_dict()["renewals"]:
            time.sleep(0.01)
    print(prometheus_client.generate_latest().decode())
"""


def series_in(text):
    def name_of(sample):
        labels = {"job": "shop", **sample.labels}.items()
        return sample.name + "{" + ",".join(f'{name}="{value}"' for name, value in labels) + "}"

    families = text_string_to_metric_families(text.strip())
    return {name_of(one): one.value for family in families for one in family.samples}


def check_of(target):
    """It has a result that is a number, with each label that its legend shows."""
    query = re.sub(r"\$(job|group)", ".*", target["expr"]).replace("$__rate_interval", "5m")
    for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
        query = f'({query}) unless on ({label}) label_replace(vector(1), "{label}", "", "", "")'
    return {
        "expr": f"count(({query}) >= 0) > bool 0",
        "eval_time": "1m",
        "exp_samples": [{"labels": "{}", "value": 1}],
    }


def test_every_query_has_an_answer(server, tmp_path, monkeypatch):
    require("promtool")
    monkeypatch.setenv("FASTLOCK_METRICS_DIR", str(tmp_path))
    before, after = map(series_in, run_program(WORK, server.url).split("NEXT"))
    series = [{"series": name, "values": f"{before[name]} {after[name]}"} for name in before]
    checks = [check_of(target) for panel in DASHBOARD["panels"] for target in panel["targets"]]
    case = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "case.yml").write_text(json.dumps({"tests": [case]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "case.yml"], check=True)
    for variable in DASHBOARD["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert any(re.match(rf"{metric}{{.*\b{label}=", name) for name in after)
