"""A client for the control plane that scripts/checks/cluster starts, and a stand-in for the kubelet that it lacks."""

import base64
import http.client
import json
import os
import re
import ssl
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from support import BINARY, DEADLINE, set_up_pod

FOLDER = Path(os.environ["TEST_CLUSTER_FOLDER"])
KUBECONFIG = FOLDER / "kubeconfig"
CONFIG = json.loads(KUBECONFIG.read_text())
SERVER = urlsplit(CONFIG["clusters"][0]["cluster"]["server"]).netloc
TLS = ssl.create_default_context(cafile=FOLDER / "certificate")
PATIENCE = 120
MONITORING = "monitoring.coreos.com"


@dataclass
class Answer:
    status: int | None
    text: str
    warnings: list


def request(method, path, body=None):
    headers = {
        "Authorization": f"Bearer {CONFIG['users'][0]['user']['token']}",
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    connection = http.client.HTTPSConnection(SERVER, timeout=DEADLINE, context=TLS)
    try:
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return Answer(response.status, response.read().decode(), response.headers.get_all("Warning", []))
    finally:
        connection.close()


def api(method, path, body=None):
    answer = request(method, path, body)
    assert answer.status < 300, f"{method} {path}: {answer.text}"
    return json.loads(answer.text)


def root_of(version):
    return "/api/v1" if version == "v1" else f"/apis/{version}"


def until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.1)
    return result


def is_ready(pod):
    return any((it["type"], it["status"]) == ("Ready", "True") for it in pod["status"].get("conditions", []))


def prepare():
    """Waits for the API server, and gives it the Prometheus Operator's two kinds, which here accept any spec."""
    until("the API server is ready", lambda: request("GET", "/readyz").status == 200)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ["ServiceMonitor", "PrometheusRule"]:
        plural = f"{kind.lower()}s"
        spec = {
            "group": MONITORING,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{plural}.{MONITORING}"}, "spec": spec}
        api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        until(f"{kind} is served", lambda kind=kind: kind in request("GET", f"/apis/{MONITORING}/v1").text)


class Namespace:
    """One that admits only pods that meet the Pod Security Standard "restricted"."""

    def __init__(self):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]}
        made = api("POST", "/api/v1/namespaces", {"metadata": {"generateName": "test-", "labels": labels}})
        self.name = made["metadata"]["name"]
        until("the controllers run", lambda: self.list("serviceaccounts"))

    def path(self, resource, version="v1"):
        return f"{root_of(version)}/namespaces/{self.name}/{resource}"

    def list(self, resource, version="v1"):
        return {item["metadata"]["name"]: item for item in api("GET", self.path(resource, version))["items"]}

    def create(self, resource, name, **fields):
        api("POST", self.path(resource), {"metadata": {"name": name}, **fields})

    def contents(self):
        """The kind and name of every object but events, of whatever kinds the server has."""
        versions = ["v1"] + [group["preferredVersion"]["groupVersion"] for group in api("GET", "/apis")["groups"]]
        return {
            (resource["kind"], name)
            for version in versions
            for resource in api("GET", root_of(version))["resources"]
            if resource["namespaced"] and "list" in resource["verbs"] and resource["kind"] != "Event"
            for name in self.list(resource["name"], version)
        }


@dataclass
class Container:
    """A process in the place of a pod's container."""

    command: str
    process: subprocess.Popen
    log: Path
    # The names of the namespace's Deployments as it started, each with its generation.
    deployments: dict
    reported: dict | None = None
    ready: bool = False
    failed_probes: int = 0
    probed_at: float = field(default_factory=time.monotonic)

    def get(self, path, token=None):
        """The relay's answer, which has no status before it listens."""
        if not (found := re.search(r"http://(127\.0\.0\.1:\d+)/", self.log.read_text())):
            return Answer(None, "", [])
        connection = http.client.HTTPConnection(found[1], timeout=DEADLINE)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
            response = connection.getresponse()
            return Answer(response.status, response.read().decode(), [])
        finally:
            connection.close()

    def probe(self, probe, paced):
        if paced and time.monotonic() < self.probed_at + probe["periodSeconds"]:
            return
        self.probed_at = time.monotonic()
        if self.get(probe["httpGet"]["path"]).status == 200:
            self.ready, self.failed_probes = True, 0
        else:
            self.failed_probes += 1
            self.ready &= self.failed_probes < probe["failureThreshold"]


class Kubelet:
    """Runs the binary for each pod that the controllers make, and reports its end and each change in its readiness."""

    def __init__(self, namespace, folder):
        self.namespace, self.folder = namespace, folder
        self.containers = {}
        self.ready_counts = []
        # Whether to probe only as often as a kubelet would, which is slow.
        self.paced = False

    def step(self):
        pods = self.namespace.list("pods")
        pods = {name: pod for name, pod in pods.items() if "deletionTimestamp" not in pod["metadata"]}
        for name, container in self.containers.items():
            if name not in pods and container.process.poll() is None:
                container.process.terminate()
                assert container.process.wait(DEADLINE) == 0, container.log.read_text()
        self.ready_counts.append(sum(is_ready(pod) for pod in pods.values()))
        for name, pod in pods.items():
            if name not in self.containers:
                self.containers[name] = self.start(name, pod["spec"])
            container = self.containers[name]
            if (status := self.status_of(container, pod["spec"])) != container.reported:
                self.report(name, status)
                container.reported = status

    def start(self, name, pod):
        # A real kubelet would wait for a ConfigMap or Secret that is missing. Here that fails the test.
        config_maps = {name: item["data"] for name, item in self.namespace.list("configmaps").items()}
        secrets = {
            name: {key: base64.b64decode(value).decode() for key, value in item["data"].items()}
            for name, item in self.namespace.list("secrets").items()
        }
        deployments = self.namespace.list("deployments", "apps/v1")
        generations = {name: item["metadata"]["generation"] for name, item in deployments.items()}
        folder = self.folder / name
        arguments, variables = set_up_pod(pod, config_maps, secrets, folder)
        variables["OUTBOX_HTTP__LISTEN"] = "127.0.0.1:0"
        log = folder / "log"
        with log.open("w") as output:
            process = subprocess.Popen([BINARY, *arguments], cwd=folder, env=variables, stdout=output, stderr=output)
        return Container(arguments[0], process, log, generations)

    def status_of(self, container, pod):
        [spec] = pod["containers"]
        code = container.process.poll()
        if pod["restartPolicy"] == "Always":
            assert code is None, container.log.read_text()
            container.probe(spec["readinessProbe"], self.paced)
            return {"phase": "Running", "conditions": [{"type": "Ready", "status": str(container.ready)}]}
        if code is None:
            return None
        # The Job's back-off counts from this time, so one long past spares the test 70 s of waiting.
        state = {"terminated": {"exitCode": code, "finishedAt": "2000-01-01T00:00:00Z"}}
        return {
            "phase": "Failed" if code else "Succeeded",
            "containerStatuses": [{"name": spec["name"], "state": state}],
        }

    def report(self, name, status):
        answer = request("PATCH", self.namespace.path(f"pods/{name}/status"), {"status": status})
        # A controller may have deleted the pod meanwhile.
        assert answer.status in (200, 404), answer.text

    def until(self, what, condition):
        def stepped():
            self.step()
            return condition()

        return until(what, stepped)

    def started(self, command):
        return [container for container in self.containers.values() if container.command == command]

    def logs(self):
        return "".join(f"\n{name}:\n{container.log.read_text()}" for name, container in self.containers.items())

    def stop(self):
        for container in self.containers.values():
            container.process.kill()
            container.process.wait()
