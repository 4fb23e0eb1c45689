"""Kubernetes with no kubelet, on loopback: etcd, the API server and the controllers."""

import json
import secrets
import subprocess

import httpx

from harness.engines import Engine, free_ports
from harness.server import ENVIRONMENT
from support.cli import shell


def command(program, flags):
    return [program, *(f"--{name}={value}" for name, value in flags.items())]


class Etcd(Engine):
    def prepare(self):
        self.url, peers = (f"http://127.0.0.1:{port}" for port in free_ports(2))
        flags = {
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peers,
            "unsafe-no-fsync": "true",
        }
        return command("etcd", flags)

    def answers(self):
        try:
            return httpx.get(f"{self.url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False


class ApiServer(Engine):
    def __init__(self, etcd):
        self.etcd = etcd

    def prepare(self):
        [port], token = free_ports(1), secrets.token_hex()
        (self.folder / "tokens").write_text(f"{token},tests,tests,system:masters\n")
        shell("openssl ecparam -genkey -name prime256v1 -noout -out accounts.key", self.folder)
        address = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
        config = {
            "clusters": [{"name": "own", "cluster": address}],
            "users": [{"name": "own", "user": {"token": token}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        }
        self.kubeconfig = self.folder / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        flags = {
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",  # which would refuse that address
            "secure-port": port,
            "cert-dir": self.folder,
            "etcd-servers": self.etcd.url,
            "token-auth-file": "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": "tests",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-cluster-ip-range": "10.96.0.0/24",
        }
        return command("kube-apiserver", flags)

    def answers(self):
        return self.run("get", "--raw=/readyz").returncode == 0

    def run(self, *words, input=""):
        return subprocess.run(
            ["kubectl", "--kubeconfig", self.kubeconfig, "--namespace=quantd", *words],
            input=input if isinstance(input, str) else json.dumps(input),
            env=ENVIRONMENT | {"HOME": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=120,
        )

    def kubectl(self, *words, input=""):
        done = self.run(*words, input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *words):
        return json.loads(self.kubectl("get", "--output=json", *words))


class Controllers(Engine):
    NAMES = "serviceaccount,deployment,replicaset,disruption,endpointslice"

    def __init__(self, api):
        self.api = api

    def prepare(self):
        flags = {
            "kubeconfig": self.api.kubeconfig,
            "controllers": self.NAMES,
            "secure-port": 0,
            "leader-elect": "false",
        }
        return command("kube-controller-manager", flags)

    def answers(self):
        return self.api.run("get", "--namespace=default", "serviceaccount/default").returncode == 0
