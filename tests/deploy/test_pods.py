"""The pods of config/kubernetes, held to the image and to the binary on real engines."""

import re
import socket
from pathlib import Path

import pytest
import yaml

from deploy import image
from harness.files import weights
from harness.server import listed, ok, submit, until
from support.cli import shell

ROLES = "api", "worker"
EXAMPLE = Path("config/kubernetes/secret.env.example").read_text()
SECRET = dict(re.findall(r"^#?(\w+)=(.*)", EXAMPLE, re.MULTILINE))


class Pod:
    def __init__(self, deployment):
        self.spec = deployment["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self.variables = image.VARIABLES | {v["name"]: v["value"] for v in self.container["env"]}

    def probe(self, server, kind):
        return server.get(self.container[f"{kind}Probe"]["httpGet"]["path"]).status_code


@pytest.fixture(scope="module")
def built():
    made = yaml.safe_load_all(shell("kubectl kustomize config/kubernetes", KUBECONFIG="/dev/null"))
    return {(each["kind"], each["metadata"]["name"]): each for each in made}


@pytest.fixture(scope="module")
def pods(built):
    return {role: Pod(built["Deployment", f"quantd-{role}"]) for role in ROLES}


@pytest.fixture
def database(postgres):
    return postgres.database()


@pytest.fixture
def secret(weed, database):
    """The example, filled in."""
    ours = database.variables | weed.prefix().variables
    return {name: ours.get(name, value) for name, value in SECRET.items()}


def gibibytes(quantity):
    return int(quantity.removesuffix("Gi"))


@pytest.mark.parametrize("role", ROLES)
def test_a_pod_fits_the_image_and_outlasts_its_drain(pods, role):
    pod = pods[role]
    assert not image.unknown_settings(pod.variables | SECRET)
    assert "{runAsUser}:{runAsGroup}".format(**pod.spec["securityContext"]) == image.USER
    assert pod.container["volumeMounts"][0]["mountPath"] == pod.variables["QUANTD_DATA_DIR"]
    ports = {port["name"]: port["containerPort"] for port in pod.container["ports"]}
    for kind in "startup", "readiness", "liveness":
        probed = ports[pod.container[f"{kind}Probe"]["httpGet"]["port"]]
        assert probed == image.port_of(pod.variables)
    hook = pod.container.get("lifecycle", {}).get("preStop")
    stopping = image.seconds(pod.variables["QUANTD_DRAIN_TIME"])
    stopping += hook["sleep"]["seconds"] if hook else 0
    assert stopping < pod.spec["terminationGracePeriodSeconds"]


@pytest.mark.parametrize("role", ROLES)
def test_scratch_is_full_before_the_pod_would_be_evicted(pods, secret, container, role):
    pod = pods[role]
    allowed = container(secret | pod.variables).metric("quantd_disk_limit_bytes") / (1 << 30)
    volume = gibibytes(pod.spec["volumes"][0]["emptyDir"]["sizeLimit"])
    assert allowed < volume < gibibytes(pod.container["resources"]["limits"]["ephemeral-storage"])


def test_a_lost_database_fails_readiness_and_no_other_probe(pods, postgres, secret, container):
    running = [(pod, container(secret | pod.variables)) for pod in pods.values()]

    def probes(kind):
        return {pod.probe(server, kind) for pod, server in running}

    until(lambda: probes("readiness") == {200})
    with postgres.stopped():
        until(lambda: probes("readiness") == {503})
        assert probes("startup") == probes("liveness") == {200}
    until(lambda: probes("readiness") == {200})


def test_the_scaler_counts_waiting_and_running_jobs(built, pods, database, secret, container):
    trigger = built["ScaledObject", "quantd-worker"]["spec"]["triggers"][0]["metadata"]
    assert secret[trigger["connectionFromEnv"]] == database.url
    each = int(trigger["targetQueryValue"])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        flags = "--allow-host", host, "--network-timeout", "10m"
        api = container(secret | pods["api"].variables, *flags)
        jobs = [submit(api, source=f"http://{host}/w.npy") for _ in range(each + 1)]
        assert database.sql(trigger["query"]) == [str(each + 1)]
        container(secret | pods["worker"].variables, *flags)
        until(lambda: len(listed(api, "running")) == each + 1)  # a download holds no worker
        assert database.sql(trigger["query"]) == [str(each + 1)]
        for job in jobs:
            ok(api.delete(f"/jobs/{job['id']}"))
    assert api.finished(submit(api, weights(8, 256)))["status"] == "succeeded"
    until(lambda: database.sql(trigger["query"]) == ["0"])
