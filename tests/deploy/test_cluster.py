"""The Helm chart on a real API server and real controllers. Run by scripts/checks/cluster."""

import json
import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from cluster import KUBECONFIG, PATIENCE, Kubelet, Namespace, api, request, until
from support import AMQP_URL, DEPLOY, ROWS, RelayCase, output_of
from test_chart import HERE, parse_yaml

CHART = DEPLOY / "helm"
RELEASED_CHART = Path(os.environ["TEST_RELEASED_CHART"])
POSTGRES_URL = os.environ["TEST_POSTGRES_URL"]
NAME = "shop-outbox-relay"
MIGRATION = f"{NAME}-migrate"
CHANGE = "settings.retry.max=7m"


class ClusterCase(RelayCase):
    values = "minimal"
    replicas = 2

    def setUp(self):
        super().setUp()
        self.namespace = Namespace()
        self.kubelet = Kubelet(self.namespace, self.folder)
        self.addCleanup(self.kubelet.stop)
        output_of("psql", "-X", POSTGRES_URL, "-c", f'CREATE DATABASE "{self.namespace.name}"')
        database = urlsplit(POSTGRES_URL)._replace(path=f"/{self.namespace.name}")
        broker = urlsplit(AMQP_URL)
        self.database_url = database.geturl()
        for name, data in {
            "relay": {"database-url": self.database_url, "broker-url": AMQP_URL, "token": "sesame"},
            "owner": {"database-url": self.database_url},
            "passwords": {"database": database.password, "broker": broker.password},
        }.items():
            self.namespace.create("secrets", name, stringData=data)
        self.namespace.create("serviceaccounts", "relay")

        text = (HERE / f"values/{self.values}.yaml").read_text()
        for placeholder, url in [
            ("postgres://relay@db.invalid:5432/shop", database),
            ("mysql://relay@us.invalid/shop", database),
            ("amqp://relay@mq1.invalid:5672,amqp://relay@mq2.invalid:5672", broker),
        ]:
            text = text.replace(placeholder, url.geturl().replace(f":{url.password}@", "@"))
        self.assertNotIn(".invalid", text)
        self.values_file = self.write("values.yaml", text)

    def helm(self, *arguments, succeeds=True):
        """Runs helm, and meanwhile the pods. None of the user's variables may point it at another cluster."""
        variables = {"PATH": os.environ["PATH"], "HOME": self.folder, "KUBECONFIG": KUBECONFIG}
        command = ["helm", *arguments, "--namespace", self.namespace.name]
        out, errors = self.folder / "helm.out", self.folder / "helm.errors"
        with out.open("w") as stdout, errors.open("w") as stderr:
            process = subprocess.Popen(command, env=variables, stdout=stdout, stderr=stderr)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        self.kubelet.until("helm ends", lambda: process.poll() is not None)
        self.assertEqual(process.returncode == 0, succeeds, errors.read_text() + self.kubelet.logs())
        return (out if succeeds else errors).read_text()

    def release(self, verb, *changes, chart=CHART, name="shop", succeeds=True, seconds=PATIENCE - 10):
        options = ["--values", self.values_file, "--wait", f"--timeout={seconds}s"]
        return self.helm(verb, name, chart, *options, *(f"--set={change}" for change in changes), succeeds=succeeds)

    def deployment(self):
        return api("GET", self.namespace.path(f"deployments/{NAME}", "apps/v1"))

    def relays(self):
        """The names of the relay's pods, once all are ready and of the latest template."""

        def settled():
            deployment = self.deployment()
            wanted = dict.fromkeys(["replicas", "updatedReplicas", "readyReplicas"], self.replicas)
            wanted["observedGeneration"] = deployment["metadata"]["generation"]
            return wanted.items() <= deployment["status"].items()

        self.kubelet.until("the rollout ends", settled)
        names = set(self.namespace.list("pods?labelSelector=app.kubernetes.io/component=relay"))
        self.assertEqual(len(names), self.replicas)
        return names

    def await_contents(self, expected):
        try:
            until("the garbage is collected", lambda: self.namespace.contents() == expected)
        finally:
            self.assertEqual(self.namespace.contents(), expected)

    def dry_run(self, item):
        path = self.namespace.path(f"{item['kind'].lower()}s", item["apiVersion"])
        return request("POST", f"{path}?dryRun=All&fieldValidation=Strict", item)


class EitherValues:
    def test_every_object_and_pod_is_admitted_without_a_warning(self):
        objects = parse_yaml(self.release("template"))
        templates = [item["spec"]["template"] for item in objects if item["kind"] in ["Deployment", "Job"]]
        pods = [
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod", **pod["metadata"]}, "spec": pod["spec"]}
            for pod in templates
        ]
        self.assertEqual(len(pods), 2)
        for item in objects + pods:
            with self.subTest(item["kind"]):
                answer = self.dry_run(item)
                self.assertEqual((answer.status, answer.warnings), (201, []), answer.text)

        # The server does judge what this test relies on it to judge.
        self.assertIn("unknown field", self.dry_run(pods[0] | {"misspelt": 1}).text)
        del pods[0]["spec"]["securityContext"]
        self.assertIn("violates PodSecurity", self.dry_run(pods[0]).text)

    def test_install_migrates_first_and_uninstall_leaves_nothing(self):
        before = self.namespace.contents()
        self.release("install")
        pods = self.relays()
        [migration] = self.kubelet.started("migrate")
        self.assertEqual((migration.process.returncode, migration.deployments), (0, {}))
        [replica_set] = self.namespace.list("replicasets", "apps/v1")
        self.await_contents(
            before
            | {(kind, NAME) for kind in self.kinds}
            | {("Pod", name) for name in pods}
            | {("ReplicaSet", replica_set), ("Secret", "sh.helm.release.v1.shop.v1")}
        )
        self.helm("uninstall", "shop")
        self.await_contents(before)

    def test_an_upgrade_from_the_released_chart_replaces_pods_only_for_a_change(self):
        self.release("install", chart=RELEASED_CHART)
        self.release("upgrade")
        first = self.relays()
        self.release("upgrade")
        self.assertEqual(self.relays(), first)

        generation = self.deployment()["metadata"]["generation"]
        self.kubelet.ready_counts.clear()
        self.release("upgrade", CHANGE)
        second = self.relays()
        self.assertEqual(first & second, set())
        self.assertEqual(min(self.kubelet.ready_counts), self.replicas)
        migrations = self.kubelet.started("migrate")
        self.assertEqual([migration.process.returncode for migration in migrations], [0] * 4)
        self.assertEqual(migrations[-1].deployments, {NAME: generation})
        for name in second:
            settings = json.loads((self.folder / name / "etc/outbox-relay/settings/relay.json").read_text())
            self.assertEqual(settings["retry"], {"max": "7m"})


class Full(EitherValues, ClusterCase):
    values = "full"
    replicas = 3
    kinds = ("ConfigMap", "Deployment", "Service", "PodDisruptionBudget", "ServiceMonitor", "PrometheusRule")


class Minimal(EitherValues, ClusterCase):
    kinds = ("ConfigMap", "Deployment", "Service", "PodDisruptionBudget")

    def fail_to_migrate(self, verb):
        absent = f"{self.database_url}-absent"
        self.namespace.create("secrets", "absent", stringData={"database-url": absent})
        error = self.release(verb, CHANGE, "migration.databaseUrl.name=absent", succeeds=False)
        self.assertIn(f"pre-{verb}", error)
        self.assertIn("does not exist", self.kubelet.started("migrate")[-1].log.read_text())
        [job] = self.namespace.list("jobs", "batch/v1").values()
        self.assertIn("BackoffLimitExceeded", [condition["reason"] for condition in job["status"]["conditions"]])

    def test_a_failed_migration_changes_nothing_and_the_next_upgrade_works(self):
        def state():
            return self.relays(), self.deployment()["spec"], self.namespace.list("configmaps")[NAME]

        self.release("install")
        before = state()
        self.fail_to_migrate("upgrade")
        self.assertEqual(state(), before)
        self.release("upgrade", CHANGE)
        self.assertEqual(self.relays() & before[0], set())
        self.assertEqual(self.namespace.list("jobs", "batch/v1"), {})

    def test_a_failed_migration_outlasts_uninstall_until_deleted_by_its_label(self):
        before = self.namespace.contents() | {("Secret", "absent")}
        self.fail_to_migrate("install")
        self.assertEqual(self.kubelet.started("run"), [])
        self.helm("uninstall", "shop")
        self.assertIn(("Job", MIGRATION), self.namespace.contents())
        query = "labelSelector=app.kubernetes.io/instance=shop&propagationPolicy=Background"
        api("DELETE", self.namespace.path(f"jobs?{query}", "batch/v1"))
        api("DELETE", self.namespace.path(f"configmaps?{query}"))
        self.await_contents(before)

    def test_a_new_version_changes_no_immutable_field_and_can_be_rolled_back(self):
        def image():
            self.relays()
            return self.deployment()["spec"]["template"]["spec"]["containers"][0]["image"]

        self.release("install")
        first = image()
        self.helm("package", CHART, "--version=99.0.0", "--app-version=99.0.0", "--destination", self.folder)
        changes = ["podLabels.team=shop", "service.type=NodePort", "service.port=80"]
        self.release("upgrade", *changes, chart=self.folder / "outbox-relay-99.0.0.tgz")
        self.assertEqual(image(), "outbox-relay:99.0.0")
        self.helm("rollback", "shop")
        self.assertEqual(image(), first)

    def test_a_drain_takes_one_ready_pod_but_any_unready_one(self):
        def evict(name):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            return request("POST", self.namespace.path(f"pods/{name}/eviction"), eviction).status

        def await_healthy(count):
            path = self.namespace.path(f"poddisruptionbudgets/{NAME}", "policy/v1")
            until(f"the budget counts {count}", lambda: api("GET", path)["status"]["currentHealthy"] == count)

        self.release("install")
        first, second = self.relays()
        await_healthy(2)
        self.assertEqual([evict(first), evict(second)], [201, 429])
        self.kubelet.report(second, {"conditions": [{"type": "Ready", "status": "False"}]})
        await_healthy(0)
        self.assertEqual(evict(second), 201)

    def test_a_release_name_may_be_long_or_have_dots(self):
        for name in ["a" * 53, "shop.eu", "outbox-relay.eu"]:
            with self.subTest(name):
                self.release("install", "replicas=0", name=name)
                services = self.namespace.list(f"services?labelSelector=app.kubernetes.io/instance={name}")
                self.assertEqual(len(services), 1)


class Stalled(ClusterCase):
    """Upgrades while the outbox is stalled, which makes its leader fail /readyz."""

    impatient = "settings.relay.stall_timeout=3s"

    def setUp(self):
        super().setUp()
        self.kubelet.paced = True

    def sql(self, statement):
        return output_of("psql", "-XAt", self.database_url, "-c", statement).strip()

    def insert(self, wake_at):
        self.sql(f"INSERT INTO rabbitmq_send_record (exchange, routing_key, wake_at) VALUES ('', 'none', {wake_at})")

    def await_stalled_leader(self):
        def find():
            running = (it for it in self.kubelet.started("run") if it.process.poll() is None)
            return next((it for it in running if "stalled" in it.get("/readyz").text), None)

        return self.kubelet.until("a leader is stalled", find)

    def await_lasting_stall(self, pods):
        """Each pod has led and failed, so the next new one gets the lease before its first probe."""
        logs = [self.kubelet.containers[name].log for name in pods]
        self.kubelet.until("every pod has tried", lambda: all("still stalled" in log.read_text() for log in logs))

    def test_an_upgrade_that_ends_the_stall_finishes(self):
        self.release("install", "replicas=0")
        user = self.namespace.name
        self.sql(f"""CREATE ROLE "{user}" LOGIN PASSWORD 'weak'""")
        self.sql(f'GRANT ALL ON ALL TABLES IN SCHEMA public TO "{user}"')
        url = urlsplit(self.database_url)
        url = url._replace(netloc=f"{user}:weak@{url.hostname}:{url.port}")
        self.namespace.create("secrets", "weak", stringData={"database-url": url.geturl()})
        self.release("upgrade", self.impatient, "secrets.databaseUrl.name=weak", "migration.databaseUrl.name=owner")
        before = self.relays()
        self.sql(f'REVOKE UPDATE ON rabbitmq_send_record FROM "{user}"')
        self.insert(wake_at=1)
        self.await_stalled_leader()

        self.release("upgrade", self.impatient)
        self.assertEqual(self.relays() & before, set())

    def test_an_upgrade_that_leaves_the_stall_finishes(self):
        self.release("install", self.impatient)
        before = self.relays()
        # No instance reads such a row, so the stall follows the lease from pod to pod.
        self.insert(wake_at=-1)
        self.await_lasting_stall(before)

        self.release("upgrade", self.impatient, CHANGE)
        self.assertEqual(self.relays() & before, set())
        leader = self.await_stalled_leader()
        self.assertIn('outbox_stalled{outbox="default"} 1', leader.get("/metrics").text)
        self.assertEqual([leader.get(path, "sesame").status for path in ["/", ROWS]], [200, 200])
