"""The deployment's files, as their own tools and schemas read them."""

import json
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from csilink.rpc.descriptors import SERVICES
from csilink.rpc.settings import ServiceSettings

ROOT = Path(__file__).parents[3]
DEPLOY = ROOT / "deploy"


def run_program(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH; docs/deploy.md says where to get it")
    return subprocess.check_output([program, *arguments], cwd=ROOT, text=True)


def test_the_protocol_passes_buf_lint():
    assert run_program("buf", "lint", "proto") == ""


def test_compose_accepts_its_file_and_publishes_on_loopback_only():
    containers = json.loads(
        run_program("docker-compose", "-f", "deploy/compose.yaml", "config", "--format", "json")
    )["services"]
    assert containers.keys() == {*SERVICES, "demo", "prometheus", "grafana"}
    assert {port["host_ip"] for each in containers.values() for port in each.get("ports", ())} == {
        "127.0.0.1"
    }
    volumes = [volume for each in containers.values() for volume in each["volumes"]]
    assert all(Path(volume["source"]).is_file() for volume in volumes if volume["type"] == "bind")


def test_grafana_finds_its_dashboard_and_the_dashboard_its_data_source():
    grafana = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["grafana"]
    mounted = dict(volume.split(":")[:2] for volume in grafana["volumes"])
    (provider,) = yaml.safe_load((DEPLOY / "grafana/dashboards.yaml").read_text())["providers"]
    assert str(Path(mounted["./grafana/csilink.json"]).parent) == provider["options"]["path"]
    (source,) = yaml.safe_load((DEPLOY / "grafana/datasources.yaml").read_text())["datasources"]
    panels = json.loads((DEPLOY / "grafana/csilink.json").read_text())["panels"]
    assert {panel["datasource"]["uid"] for panel in panels} == {source["uid"]}


@pytest.mark.parametrize("name", SERVICES)
def test_the_kubernetes_manifests_match_the_schema_and_the_service(name):
    service, deployment = yaml.safe_load_all((DEPLOY / f"kubernetes/{name}.yaml").read_text())
    for manifest in service, deployment:
        kubernetes_validate.validate(manifest, "1.34", strict=True)
    template = deployment["spec"]["template"]
    (container,) = template["spec"]["containers"]
    ports = [SERVICES[name].port, SERVICES[name].metrics_port]
    assert (
        service["spec"]["clusterIP"] == "None"
        and service["spec"]["selector"] == template["metadata"]["labels"]
    )
    assert [port["port"] for port in service["spec"]["ports"]] == ports
    assert {container[f"{probe}Probe"]["grpc"]["port"] for probe in ("startup", "readiness", "liveness")} == {
        ports[0]
    }
    assert template["spec"]["terminationGracePeriodSeconds"] > ServiceSettings().drain_s
    assert container["args"][:2] == ["serve", name]


def test_kustomize_builds_the_manifests():
    manifest_types = [
        manifest["kind"]
        for manifest in yaml.safe_load_all(run_program("kubectl", "kustomize", "deploy/kubernetes"))
    ]
    assert sorted(manifest_types) == ["Deployment"] * 3 + ["Service"] * 3
