"""Give deploy/ to the real tools: a Kubernetes API server, promtool and Compose.

Tools that are not on PATH come from conda-forge, and promtool from Debian. No container runs.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.tools import free_ports
from drainline.broker.cache import cache_entry
from drainline.broker.process import GuardedGroup
from tests.deploy.files import DEPLOY, dashboard_queries

PACKAGES = {
    "kube-apiserver": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "etcd": "etcd",
    "docker-compose": "docker-compose",
}


def install():
    conda, debian = cache_entry("deploy-tools"), cache_entry("promtool")
    os.environ["PATH"] = f"{conda}/bin:{debian}/usr/bin:{os.environ['PATH']}"
    if missing := [tool for tool in PACKAGES if not shutil.which(tool)]:
        require("micromamba", missing)
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", conda]
        run(*create, "--channel", "conda-forge", *PACKAGES.values())
    if not shutil.which("promtool"):
        require("apt-get", ["promtool"])
        debian.mkdir(parents=True, exist_ok=True)
        run("apt-get", "download", "prometheus", cwd=debian)
        run("dpkg", "--extract", max(debian.glob("*.deb")), debian)


def require(fetcher, tools):
    if not shutil.which(fetcher):
        sys.exit(f"Put {', '.join(tools)} on PATH, or install {fetcher} to fetch that.")


def run(*command, **options):
    print("$", *command, flush=True)
    subprocess.run(command, check=True, **{"cwd": DEPLOY, **options})


@contextmanager
def api_server(folder):
    """Yields the kubectl command for it."""
    client, peer, port = free_ports(3)
    token, key, etcd = secrets.token_hex(), folder / "accounts.key", f"http://127.0.0.1:{client}"
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    servers = {
        "etcd": {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": f"http://127.0.0.1:{peer}",
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "drainline",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
        },
    }
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
    config = {
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": {"token": token}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    }
    (folder / "config").write_text(json.dumps(config))
    kubectl = ["kubectl", f"--kubeconfig={folder}/config", f"--cache-dir={folder}/cache"]
    group, deadline = GuardedGroup(temporary=[folder]), time.monotonic() + 120
    try:
        for server, flags in servers.items():
            options = (f"--{name}={value}" for name, value in flags.items())
            group.spawn([shutil.which(server), *options], folder, folder / "log")
        while subprocess.run([*kubectl, "get", "--raw=/readyz"], capture_output=True).returncode:
            if time.monotonic() > deadline:
                sys.exit(f"The API server did not start:\n{(folder / 'log').read_text()[-3000:]}")
            time.sleep(1)
        yield kubectl
    finally:
        group.close(0)


def check_kubernetes(folder):
    with api_server(folder) as kubectl:
        run(*kubectl, "version")
        for name in ("base", "autoscaling"):
            run(*kubectl, "create", "namespace", name)
            run(*kubectl, "label", "namespace", name, "pod-security.kubernetes.io/warn=restricted")
            strictly = [f"--namespace={name}", "--validate=strict", "--warnings-as-errors"]
            run(*kubectl, "apply", *strictly, "--kustomize", f"kubernetes/{name}")


def check_monitoring(folder):
    run("promtool", "check", "config", "monitoring/prometheus.yml")
    run("promtool", "test", "rules", "monitoring/alerts.test.yml")
    queries = (query.replace("$__rate_interval", "5m") for query in dashboard_queries())
    rules = [{"record": f"panel_{n}", "expr": query} for n, query in enumerate(queries)]
    (folder / "panels.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    run("promtool", "check", "rules", folder / "panels.yml")


def check_compose():
    env = os.environ | {"DRAINLINE_OPERATOR_TOKEN": secrets.token_hex()}
    for file in ("compose.yml", "../docker-compose.kafka.yml"):
        run("docker-compose", "--file", file, "config", "--quiet", env=env)


def main():
    install()
    with tempfile.TemporaryDirectory(prefix="drainline-deploy-") as folder:
        try:
            check_monitoring(Path(folder))
            check_compose()
            check_kubernetes(Path(folder))
        except subprocess.CalledProcessError as error:
            sys.exit(f"{error.cmd[0]} refused that.")
    print("All accepted.")


if __name__ == "__main__":
    main()
