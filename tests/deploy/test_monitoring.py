"""The alert rules and the Grafana dashboard, against what a running relay exports."""

import json
import re
import uuid
from collections import defaultdict

from support import AMQP_URL, DEPLOY, WRONG_USAGE, RelayCase, output_of

ALERTS = (DEPLOY / "helm/alerts.yaml").read_text()
DASHBOARD = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
# Prometheus adds these when it scrapes.
TARGET_LABELS = {"instance", "job", "namespace"}
KEYWORDS = {"and", "or", "unless", "offset", "bool"}
GROUPING = re.compile(r"\b(?:by|on) \(([^)]*)\)")
MATCHER = re.compile(r'(\w+)(=~|=)"([^"]*)"')


def alert_queries():
    queries = re.findall(r"(?m)^ {8}expr: \|?(.*(?:\n {10}.*)*)", ALERTS)
    assert len(queries) == ALERTS.count("- alert:")
    return queries


def dashboard_queries():
    panels = DASHBOARD["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(queries) == json.dumps(DASHBOARD).count('"expr"')
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            parts = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"])
            queries.append(f"group by ({parts[2]}) ({parts[1]})")
    return [query.replace("$__rate_interval", "1m") for query in queries]


def selectors(query):
    """Every name that is not a function or a keyword, with its label matchers."""
    bare = re.sub(r"\[\w+\]", "", GROUPING.sub("(", query))
    found = re.findall(r"\b([a-zA-Z_][\w:]*)\b(?!\s*\()(?:\{([^}]*)\})?", bare)
    return [(name, MATCHER.findall(on)) for name, on in found if name not in KEYWORDS]


def grouping_labels(query, name):
    """The labels by which the query groups or matches this metric."""
    # A metric that only filters another, after `unless on (...)`, needs no more than those labels.
    as_filter = re.findall(rf"unless on \(([^)]*)\) {name}\b", query)
    only_filters = len(as_filter) == len(re.findall(rf"\b{name}\b", query))
    lists = as_filter if only_filters else GROUPING.findall(query)
    return set(re.findall(r"\w+", " ".join(lists)))


class Monitoring(RelayCase):
    def setUp(self):
        super().setUp()
        self.queue = f"deploy-{uuid.uuid4()}"
        queue = {"name": self.queue, "type": "classic", "dead_letter": False}
        settings = {
            "database": {"url": self.database_url},
            "broker": {"url": AMQP_URL},
            "inboxes": [{"queue": self.queue}],
            "routes": [{"exchange": "", "receivers": [self.queue]}],
            # The broker deletes the queue once it is no longer used.
            "topology": {"queues": [queue | {"arguments": {"x-expires": 30_000}}]},
        }
        self.config = ["--config", self.write("relay.json", json.dumps(settings))]

    def scrape(self):
        """The values of each label of each metric."""
        self.start(["run", "--migrate", *self.config])
        self.until("it is ready", lambda: self.get("/readyz").status == 200)
        counts = [
            "outbox_backlog_rows{",
            "outbox_awaiting_receipt_rows{",
            "outbox_inbox_backlog_rows{",
            "outbox_inbox_dead_letters{",
        ]
        self.until("it has counted", lambda: all(it in self.get("/metrics").text for it in counts))
        exported = {}
        for name, labels in re.findall(r"(?m)^(\w+)(?:\{(.*)\})? ", self.get("/metrics").text):
            exported.setdefault(name, defaultdict(set))
            for label, _, value in MATCHER.findall(labels):
                exported[name][label].add(value)
        return exported

    def test_queries_name_only_what_the_relay_exports(self):
        exported = self.scrape()
        for query in alert_queries() + dashboard_queries():
            with self.subTest(query):
                self.assertTrue(selectors(query))
                for name, matchers in selectors(query):
                    self.assertIn(name, list(exported))
                    labels = exported[name]
                    used = grouping_labels(query, name) | {label for label, _, _ in matchers}
                    self.assertLessEqual(used - TARGET_LABELS, set(labels))
                    for label, _, values in matchers:
                        if label not in TARGET_LABELS and not values.startswith("$"):
                            self.assertLessEqual(set(values.split("|")), labels[label])

    def test_the_dashboard_queries_parse(self):
        rules = [{"record": "query", "expr": query} for query in dashboard_queries()]
        groups = {"groups": [{"name": "dashboard", "rules": rules}]}
        file = self.write("rules.json", json.dumps(groups))
        output_of("promtool", "check", "rules", "--lint=none", file)

    def test_each_alert_names_a_command_that_the_relay_takes(self):
        commands = re.findall(r"(?m)^ +command: outbox-relay (.*)$", ALERTS)
        self.assertEqual(len(commands), ALERTS.count("- alert:"))
        # Without servers they fail at once, but not for wrong usage.
        absent = ["--broker-url", self.absent_broker()]
        labels = {"outbox": "default", "queue": self.queue}
        for command in set(commands):
            words = re.sub(r"\{\{ \$labels\.(\w+) \}\}", lambda it: labels[it[1]], command).split()
            result = self.relay([*words, *self.config, *absent], status=None)
            self.assertNotEqual(result.returncode, WRONG_USAGE, result.stderr)
