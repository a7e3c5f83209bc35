"""The Helm chart: what it renders, and the relay run as its pods would run it."""

import functools
import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from support import AMQP_URL, BINARY, DEADLINE, DEPLOY, LOAD_ONLY, ROWS, RelayCase, attempt, output_of, set_up_pod

HERE = Path(__file__).parent


def helm_template(values, *changes):
    release = ["shop", DEPLOY / "helm", "--namespace", "sales"]
    changes = [word for change in changes for word in ("--set", change)]
    values = HERE / f"values/{values}.yaml"
    return ["helm", "template", *release, "--values", values, *changes]


def parse_yaml(text):
    converter = ["helm", "template", HERE / "yaml-to-json", "--values", "-"]
    output = output_of(*converter, stdin=json.dumps({"text": text}))
    return json.loads(output[output.index("{") :])["documents"]


@functools.cache
def render(values, *changes):
    return parse_yaml(output_of(*helm_template(values, *changes)))


def only(objects, kind):
    [found] = [item for item in objects if item["kind"] == kind]
    return found


def pod_of(objects, kind):
    return only(objects, kind)["spec"]["template"]


def selects(selector, pod):
    return selector.items() <= pod["metadata"]["labels"].items()


class Pods(RelayCase):
    def launch(self, objects, kind, secrets):
        """Does the kubelet's part, and gives the container's arguments and variables."""
        # A hook runs before the release's other objects exist.
        config_maps = {
            item["metadata"]["name"]: item["data"]
            for item in objects
            if item["kind"] == "ConfigMap"
            and ("helm.sh/hook" in item["metadata"].get("annotations", {})) == (kind == "Job")
        }
        return set_up_pod(pod_of(objects, kind)["spec"], config_maps, secrets, self.folder / kind)

    def install(self, broker_url, *changes):
        """Runs the job and one replica, and gives the paths of its two probes."""
        objects = render("minimal", *changes)
        secret = {
            "database-url": self.database_url,
            "broker-url": broker_url,
            "token": "sesame",
        }
        self.relay(*self.launch(objects, "Job", {"relay": secret}))
        self.start(*self.launch(objects, "Deployment", {"relay": secret}))
        [container] = pod_of(objects, "Deployment")["spec"]["containers"]
        probes = container["livenessProbe"], container["readinessProbe"]
        return [probe["httpGet"]["path"] for probe in probes]

    def test_an_install_becomes_ready(self):
        _, readiness = self.install(AMQP_URL)
        self.until("it is ready", lambda: self.get(readiness).status == 200)

    def test_in_an_outage_the_pod_lives_and_the_dashboard_is_reached(self):
        liveness, readiness = self.install(self.absent_broker())
        self.assertEqual(self.get(liveness).status, 200)
        self.assertEqual(self.get(readiness).status, 503)
        self.assertEqual(self.get(ROWS, "sesame").status, 200)
        self.assertEqual(self.get(ROWS).status, 401)
        service = only(render("minimal"), "Service")["spec"]
        self.assertTrue(service["publishNotReadyAddresses"])

    def test_a_stalled_pod_is_ready(self):
        _, readiness = self.install(AMQP_URL, "settings.relay.stall_timeout=3s")
        with closing(sqlite3.connect(self.folder / "relay.db", timeout=DEADLINE)) as database, database:
            # The relay never reads such a row.
            database.execute("INSERT INTO rabbitmq_send_record (exchange, routing_key, wake_at) VALUES ('', 'a', -1)")
        self.until("it is stalled", lambda: "stalled" in self.get("/readyz").text)
        self.assertEqual(self.get(readiness).status, 200)
        self.assertIn('outbox_stalled{outbox="default"} 1', self.get("/metrics").text)
        self.assertEqual(self.get(ROWS, "sesame").status, 200)

    def test_without_a_token_the_command_in_the_notes_signs_in(self):
        objects = render("minimal", "secrets.token.name=")
        secrets = {"relay": {"database-url": self.database_url, "broker-url": self.absent_broker()}}
        self.relay(*self.launch(objects, "Job", secrets))
        arguments, variables = self.launch(objects, "Deployment", secrets)
        self.start(arguments, variables)
        notes = (DEPLOY / "helm/templates/NOTES.txt").read_text()
        command = re.search(r"(?m) -- outbox-relay (.* dashboard)$", notes)[1]
        words = command.replace("/etc/", f"{self.folder}/Deployment/etc/").split()
        link = self.relay(words, variables).stdout
        self.assertEqual(self.get(ROWS, link.strip().partition("#token=")[2]).status, 200)
        self.assertEqual(self.get(ROWS).status, 401)

    def test_the_relay_loads_outboxes_inboxes_routes_and_topology(self):
        secrets = {
            "relay": {"token": "sesame"},
            "owner": {"database-url": "postgres://owner:secret@db.invalid/shop"},
            "passwords": {"database": "secret", "broker": "secret"},
        }
        for kind in ["Job", "Deployment"]:
            [_, *config], variables = self.launch(render("full"), kind, secrets)
            sql = self.relay([*LOAD_ONLY, *config], variables).stdout
            for table in ["outbox_eu", "outbox_us", "inbox"]:
                self.assertIn(f"-- For table {table}\n", sql)
            self.assertEqual("OUTBOX_DATABASE__URL" in variables, kind == "Job")


class Objects(RelayCase):
    def settings(self, name):
        [text] = [
            item["data"]["relay.json"]
            for item in render("full")
            if item["kind"] == "ConfigMap" and item["metadata"]["name"] == name
        ]
        return json.loads(text, parse_float=self.fail)

    def test_large_integers_stay_integers(self):
        [route] = self.settings("shop-outbox-relay")["routes"]
        self.assertEqual(route["headers"]["tenant"], 12345678901)

    def test_the_owner_migrates_without_the_password_of_the_relay(self):
        of_job = self.settings("shop-outbox-relay-migrate")["database"]
        of_relay = self.settings("shop-outbox-relay")["database"]
        self.assertEqual(of_job.keys(), {"url", "timeout"})
        self.assertEqual(of_relay.keys(), {"url", "password_file"})

    def test_changed_settings_replace_the_pods(self):
        changed = render("minimal", "settings.retry.max=1m")
        self.assertNotEqual(pod_of(changed, "Deployment"), pod_of(render("minimal"), "Deployment"))

    def test_values_reused_from_a_chart_without_rollout_wait_for_health(self):
        self.assertEqual(render("minimal", "rollout=null"), render("minimal"))

    def test_the_grace_period_outlasts_the_shutdown(self):
        pod = pod_of(render("full"), "Deployment")["spec"]
        timeout = {"name": "OUTBOX_RELAY__SHUTDOWN_TIMEOUT", "value": "45s"}
        self.assertIn(timeout, pod["containers"][0]["env"])
        self.assertGreater(pod["terminationGracePeriodSeconds"], 45)

    def test_pods_are_confined(self):
        for kind in ["Deployment", "Job"]:
            pod = pod_of(render("minimal"), kind)["spec"]
            self.assertIs(pod["securityContext"]["runAsNonRoot"], True)
            self.assertIs(pod["enableServiceLinks"], False)
            self.assertIs(pod["automountServiceAccountToken"], False)
            context = pod["containers"][0]["securityContext"]
            self.assertIs(context["readOnlyRootFilesystem"], True)
            self.assertEqual(context["capabilities"], {"drop": ["ALL"]})

    def test_selectors_find_the_relay_and_not_the_migration(self):
        objects = render("full")
        for selector in [
            only(objects, "Service")["spec"]["selector"],
            only(objects, "Deployment")["spec"]["selector"]["matchLabels"],
            only(objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"],
        ]:
            self.assertTrue(selects(selector, pod_of(objects, "Deployment")))
            self.assertFalse(selects(selector, pod_of(objects, "Job")))
        selector = only(objects, "ServiceMonitor")["spec"]["selector"]["matchLabels"]
        self.assertTrue(selects(selector, only(objects, "Service")))

    def test_the_alert_rules_watch_this_release_only(self):
        objects = render("full")
        rules = only(objects, "PrometheusRule")["spec"]
        file = self.write("rules.json", json.dumps(rules))
        output_of("promtool", "check", "rules", file)
        queries = " ".join(rule["expr"] for rule in rules["groups"][0]["rules"])
        job = only(objects, "Service")["metadata"]["name"]
        scoped = queries.count(f'{{job="{job}", namespace="sales"')
        self.assertEqual(scoped, queries.count("outbox_"))

    def test_a_url_without_a_password_is_taken(self):
        for url in ["host=db dbname=passwords", "mysql://a@db/shop?allowCleartextPasswords=true"]:
            output_of(*helm_template("minimal", f"settings.database.url={url}"))

    def test_the_chart_checks_settings_by_the_relay_s_own_schema(self):
        """With UPDATE_EXPECT=1, this copies the schema into the chart."""
        path = DEPLOY / "helm/values.schema.json"
        values = json.loads(path.read_text())
        settings = json.loads(output_of(BINARY, "check", "--schema"))
        del settings["$schema"]
        if os.environ.get("UPDATE_EXPECT"):
            values["definitions"]["settings"] = settings
            path.write_text(json.dumps(values, indent=2, ensure_ascii=False) + "\n")
        self.assertEqual(values["definitions"]["settings"], settings, "run this test with UPDATE_EXPECT=1")

    def test_refusals_name_their_cause(self):
        no_database = "secrets.databaseUrl.name="
        outbox = "settings.outboxes[0].name=a,settings.outboxes[0]"
        half_named = f"{outbox}.url=mysql://db,settings.inboxes[0].queue=q"
        for change, cause in [
            (no_database, "no database is set"),
            (f"{no_database},{half_named}", "no database is set"),
            ("secrets.brokerUrl.name=", "no broker is set"),
            ("image.repository=", "set image.repository"),
            ("settings.http.token=sesame", "use secrets.token"),
            ("settings.http.users[0].name=a,settings.http.users[0].token=sesame", "use a token_file"),
            ("settings.database.password=sesame", "use a password_file"),
            ("settings.http.listen=localhost:1", "use listenAddress"),
            ("settings.relay.shutdown_timeout=1m", "use shutdownSeconds"),
            ("settings.broker.url=amqp://relay:sesame@mq", "has a password"),
            (f"{outbox}.broker_url=amqp://a:sesame@mq", "has a password"),
            ("settings.inboxes[0].queue=q,settings.inboxes[0].url=postgres://db?password=sesame", "has a password"),
            ("settings.database.url=postgres://db?user=a&PassWord=sesame", "has a password"),
            ("settings.database.url=postgres://db?Password=sesame", "has a password"),
            ("settings.database.url=host=db password=sesame", "has a password"),
            (f"{outbox}.url=password = 'sesame' host=db", "has a password"),
            ("migration.settings.database.url=mysql://a:sesame@db", "has a password"),
            ("replicaCount=3", "replicaCount"),
            ("settings.relay.leese=1s", "leese"),
            ("migration.settings.relay.lease=10", "lease"),
        ]:
            with self.subTest(change):
                result = attempt(*helm_template("minimal", change))
                self.assertNotEqual(result.returncode, 0)
                self.assertIn(cause, result.stderr)
                self.assertNotIn("sesame", result.stderr)
