"""config/kubernetes on a real API server. With no kubelet, the tests say which pods are ready."""

import json
import os

import pytest

from deploy.control_plane import ApiServer, Controllers, Etcd
from support.server import until

APPLY = "apply", "--validate=strict", "--warnings-as-errors"
KEDA_CRDS = os.environ.get("KEDA_CRDS", "tests/deploy/scaled_objects.yaml")


@pytest.fixture(scope="module")
def kube():
    with Etcd() as etcd, ApiServer(etcd) as api, Controllers(api):
        api.kubectl("create", "--filename", KEDA_CRDS)
        api.kubectl("wait", "--for=condition=Established", "--timeout=100s", "crd", "--all")
        api.kubectl(*APPLY, "--kustomize", "config/kubernetes")
        yield api


def pods_of(kube, role, count):
    """Each has an address and is ready."""
    selector = f"--selector=app.kubernetes.io/component={role}"
    until(lambda: len(kube.get("pods", selector)["items"]) == count)
    names = [pod["metadata"]["name"] for pod in kube.get("pods", selector)["items"]]
    for place, name in enumerate(names, 1):
        ready = [{"type": "Ready", "status": "True"}]
        status = {"phase": "Running", "podIP": f"10.0.0.{place}", "conditions": ready}
        patch = json.dumps({"status": status})
        kube.kubectl("patch", "pod", name, "--subresource=status", "--patch", patch)
    return names


def test_the_service_leads_to_the_api_pods_alone(kube):
    pods_of(kube, "worker", 1)
    names = pods_of(kube, "api", 2)

    def subset():
        found = kube.get("endpoints/quantd").get("subsets", [{}])[0]
        return len(found.get("addresses", [])) >= len(names) and found

    found = until(subset)
    assert sorted(each["targetRef"]["name"] for each in found["addresses"]) == names
    [container] = kube.get("pod", names[0])["spec"]["containers"]
    assert found["ports"][0]["port"] == container["ports"][0]["containerPort"]


def test_applying_again_leaves_the_scaled_workers_alone(kube):
    target = kube.get("scaledobject/quantd-worker")["spec"]["scaleTargetRef"]["name"]
    kube.kubectl("scale", "deployment", target, "--replicas=3")
    kube.kubectl(*APPLY, "--kustomize", "config/kubernetes")
    assert kube.get("deployment/quantd-worker")["spec"]["replicas"] == 3
    kube.kubectl("scale", "deployment", target, "--replicas=1")


@pytest.mark.parametrize(("role", "count"), [("api", 2), ("worker", 4)])
def test_the_budget_lets_one_pod_be_evicted_and_not_a_second(kube, role, count):
    kube.kubectl("scale", f"deployment/quantd-{role}", f"--replicas={count}")
    first, second, *_ = pods_of(kube, role, count)
    until(lambda: kube.get(f"pdb/quantd-{role}")["status"]["currentHealthy"] == count)

    def evict(name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/quantd/pods/{name}/eviction"
        return kube.run("create", "--raw", path, "--filename=-", input=eviction)

    assert evict(first).returncode == 0
    assert "disruption budget" in evict(second).stderr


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
