import json
import re
from pathlib import Path

import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


def alerts():
    [group] = yaml.safe_load((DEPLOY / "monitoring/alerts.yml").read_text())["groups"]
    return group["rules"]


def dashboard_queries():
    dashboard = json.loads((DEPLOY / "monitoring/grafana/dashboards/drainline.json").read_text())
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def metrics_named():
    """Every metric that anything in deploy/ relies on."""
    texts = (
        path.read_text() for path in DEPLOY.rglob("*") if path.suffix in (".yml", ".yaml", ".json")
    )
    return set(re.findall(r"\bdrainline_[a-z_]+", "\n".join(texts)))
