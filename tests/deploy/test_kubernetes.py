"""config/kubernetes on a real API server. With no kubelet, the tests say which pods are ready."""

import json
import os

import pytest

from deploy import image
from deploy.control_plane import ApiServer, Controllers, Etcd
from harness.server import until

APPLY = "apply", "--validate=strict", "--warnings-as-errors"
KEDA_CRDS = os.environ.get("KEDA_CRDS", "tests/deploy/scaled_objects.yaml")
NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "only"}}
ADDRESSES = (f"10.0.0.{last}" for last in range(1, 255))  # which nothing connects to


@pytest.fixture(scope="module")
def kube():
    with Etcd() as etcd, ApiServer(etcd) as api, Controllers(api):
        api.kubectl("create", "--filename", KEDA_CRDS)
        api.kubectl("create", "--filename=-", input=NODE)
        api.kubectl("wait", "--for=condition=Established", "--timeout=100s", "crd", "--all")
        api.kubectl(*APPLY, "--kustomize", "config/kubernetes")
        yield api


def post(kube, pod, part, body):
    path = f"/api/v1/namespaces/quantd/pods/{pod}/{part}"
    body = body | {"kind": part.title(), "metadata": {"name": pod}}
    return kube.run("create", "--raw", path, "--filename=-", input=body)


def pods_of(kube, role, count):
    """The names of that many, once each has a node and an address and is ready."""
    kube.kubectl("scale", f"deployment/quantd-{role}", f"--replicas={count}")

    def living():
        found = kube.get("pods", f"--selector=app.kubernetes.io/component={role}")["items"]
        pods = {p["metadata"]["name"]: p for p in found if "deletionTimestamp" not in p["metadata"]}
        return len(pods) == count and pods

    pods = until(living)
    for name in (name for name, pod in pods.items() if "nodeName" not in pod["spec"]):
        bound = post(kube, name, "binding", {"apiVersion": "v1", "target": NODE["metadata"]})
        assert bound.returncode == 0, bound.stderr
        ready = [{"type": "Ready", "status": "True"}]
        patch = {"status": {"phase": "Running", "podIP": next(ADDRESSES), "conditions": ready}}
        kube.kubectl("patch", "pod", name, "--subresource=status", "--patch", json.dumps(patch))
    return sorted(pods)


def test_the_service_leads_to_the_api_pods_alone(kube):
    pods_of(kube, "worker", 1)
    names = pods_of(kube, "api", 2)

    def filled():
        slices = kube.get("endpointslices")["items"]
        return next((each for each in slices if len(each["endpoints"] or []) >= len(names)), None)

    found = until(filled)
    assert sorted(each["targetRef"]["name"] for each in found["endpoints"]) == names
    assert found["ports"][0]["port"] == image.port_of(image.VARIABLES)


def test_applying_again_leaves_the_scaled_workers_alone(kube):
    target = kube.get("scaledobject/quantd-worker")["spec"]["scaleTargetRef"]["name"]
    kube.kubectl("scale", "deployment", target, "--replicas=3")
    kube.kubectl(*APPLY, "--kustomize", "config/kubernetes")
    assert kube.get("deployment/quantd-worker")["spec"]["replicas"] == 3


@pytest.mark.parametrize(("role", "count"), [("api", 2), ("worker", 4)])
def test_the_budget_lets_one_pod_be_evicted_and_not_a_second(kube, role, count):
    first, second, *_ = pods_of(kube, role, count)
    until(lambda: kube.get(f"pdb/quantd-{role}")["status"]["currentHealthy"] == count)
    assert post(kube, first, "eviction", {"apiVersion": "policy/v1"}).returncode == 0
    assert "disruption budget" in post(kube, second, "eviction", {"apiVersion": "policy/v1"}).stderr


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"allowPrivilegeEscalation": True}, 'violates PodSecurity "restricted'),
        ({"runAsUser": 0}, 'violates PodSecurity "restricted'),
        ({"readOnlyRootFileSystem": True}, "unknown field"),
    ],
)
def test_the_server_that_takes_our_pod_refuses_a_worse_one(kube, change, complaint):
    spec = kube.get("deployment/quantd-worker")["spec"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "control"}, "spec": spec}
    kube.kubectl(*APPLY, "--dry-run=server", "--filename=-", input=pod)
    spec["containers"][0]["securityContext"] |= change
    assert complaint in kube.run(*APPLY, "--dry-run=server", "--filename=-", input=pod).stderr
