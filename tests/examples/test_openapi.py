"""The API's OpenAPI document is valid, and a running relay answers as it says."""

import json
import re
import subprocess
import sys

import pika
import pytest
import requests
import schemathesis
from openapi_spec_validator import OpenAPIV31SpecValidator
from schemathesis.errors import FailureGroup

from rig import DEADLINE_SECONDS, open_rig

ACTOR = {"Authorization": "Bearer token-that-acts"}
READER = {"Authorization": "Bearer token-that-reads"}
# These judge answers, and not which requests are taken. No schema can say which filters go together, and the relay
# takes more spellings than the document offers, such as the number 0 for an age.
CHECKS = ["not_a_server_error", "status_code_conformance", "content_type_conformance", "response_schema_conformance"]
OUTBOX_STATES = {"delivered", "discarded", "dead", "scheduled", "held", "returned"}
INBOX_STATES = {"ready", "retrying", "held", "dead", "processed", "skipped"}


class Api:
    def __init__(self, rig, url):
        self.rig, self.url = rig, url
        self.names = {"name": "default", "queue": rig.name}
        # With no token, which the document does not need.
        self.document = requests.get(f"{url}/api/v1/openapi.json", timeout=DEADLINE_SECONDS).json()
        self.operations = {
            operation["operationId"]: (method, path)
            for path, methods in self.document["paths"].items()
            for method, operation in methods.items()
        }
        self.succeeded = set()
        self.judge_by(self.closed_document())

    def closed_document(self):
        """The document leaves room for later fields. In this copy, a field that it does not name is a fault."""
        document = json.loads(json.dumps(self.document))
        for schema in document["components"]["schemas"].values():
            if "properties" in schema:
                schema["unevaluatedProperties"] = False
        return document

    def judge_by(self, document):
        self.schema = schemathesis.openapi.from_dict(document)

    def call(self, operation, status=200, headers=ACTOR, query=None, body=None, **in_path):
        """Gives the answer, once it is checked against the document."""
        method, path = self.operations[operation]
        values = {"id": 1, "replay": 1, **self.names, **in_path}
        case = self.schema[path][method].Case(
            path_parameters={name: values[name] for name in re.findall(r"\{(\w+)\}", path)},
            query=query,
            **({"body": body or {}, "media_type": "application/json"} if method == "post" else {}),
        )
        response = case.call(base_url=self.url, headers=headers, timeout=DEADLINE_SECONDS)
        assert response.status_code == status, f"{operation}: {response.text}"
        case.validate_response(response, checks=schemathesis.checks.CHECKS.get_by_names(CHECKS))
        if status == 200:
            self.succeeded.add(operation)
        return response.json() if "json" in response.headers["content-type"][0] else response.content

    def rows(self, kind):
        return self.call(f"list{kind}Rows", query={"state": "any"})["rows"]

    def ids(self, kind, state):
        return [row["id"] for row in self.rows(kind) if row["state"] == state]


def fill(api):
    """Rows in every lasting state, and receipts that have come and that have not."""
    rig, inbox, unread = api.rig, api.rig.name, f"{api.rig.name}.unread"
    for number in range(6):
        key = "shared" if number < 2 else None
        rig.insert(routing_key=inbox, ordering_key=key, content="é", headers={"number": number})
    rig.insert(routing_key=unread, content_bytes=b"\xff\x00", properties={"content_type": "image/png"})
    rig.insert(routing_key=unread, ordering_key="stuck", headers="no JSON")
    rig.insert(routing_key=unread, ordering_key="stuck", content="x" * 70_000)
    rig.insert(routing_key=f"{rig.name}.nowhere")
    rig.insert(routing_key=unread, deliver_at="2100-01-01Z", expires_at="2100-01-02Z")
    rig.insert(routing_key=unread, expires_at="2000-01-01Z")

    rig.wait_for("the inbox's rows", lambda: len(api.rows("Inbox")) == 6)
    # As workers would have left them. The first holds back the second, and the last stays ready.
    first, second = (row["id"] for row in api.rows("Inbox") if row["ordering_key"])
    others = [row["id"] for row in api.rows("Inbox") if not row["ordering_key"]]
    for row, change in [
        (first, "dead_at = now(), attempts = 3, last_error = 'no such customer'"),
        (second, "parked = 1"),
        (others[0], "next_attempt_at = '2100-01-01Z', attempts = 1, last_error = 'busy'"),
        (others[1], "processed_at = now()"),
        (others[2], "processed_at = now(), skipped_at = now()"),
    ]:
        rig.database.execute(f"UPDATE rabbitmq_receive_record SET {change} WHERE id = %s", [row])

    def has_settled():
        overview, rows = api.call("getOverview"), api.rows("Outbox")
        [outbox], [inbox] = overview["outboxes"], overview["inboxes"]
        return (
            {row["state"] for row in rows} == OUTBOX_STATES
            and {receipt["state"] for row in rows for receipt in row["receipts"]} >= {"received", "awaited"}
            and {row["state"] for row in api.rows("Inbox")} == INBOX_STATES
            and outbox["dead_failure"]
            and inbox["status"]
            and api.call("getInbox")["dead_letters"]
        )

    rig.wait_for("rows in every state", has_settled)


@pytest.fixture
def api(tmp_path):
    with open_rig(tmp_path) as rig:
        queues = [rig.name, f"{rig.name}.unread"]
        settings = {
            "topology": {"queues": [{"name": queue} for queue in queues]},
            "routes": [{"exchange": "", "routing_key": queue, "receivers": [queue]} for queue in queues],
            "inboxes": [{"queue": rig.name}],
            "retry": {"initial": "1h", "max": "1h"},
            "http": {"token": "token-that-acts", "users": [{"name": "reader", "token": "token-that-reads"}]},
        }
        relay = rig.prepare_relay(settings)
        # Before the relay starts, so that its first count finds it.
        rig.channel.basic_publish("", f"{rig.name}.dlq", b"late", pika.BasicProperties(message_id="late"))
        _, log = rig.enter_context(rig.running(*relay, "run"))
        url = rig.wait_for("the relay to listen", lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()))
        yield Api(rig, url[0])


def test_the_document_is_valid_openapi(api):
    OpenAPIV31SpecValidator(api.document).validate()


def test_every_operation_succeeds_as_described(api):
    fill(api)
    for kind in ("Outbox", "Inbox"):
        for row in api.rows(kind):
            api.call(f"get{kind}Row", id=row["id"])
            api.call(f"get{kind}Content", id=row["id"])
            if kind == "Outbox":
                api.call("previewRow", id=row["id"])
        assert api.call(f"list{kind}Rows", query={"search": "shared", "limit": 1})["searched"]
        assert api.call(f"list{kind}Failures")["failures"]
    assert api.call("listDeadLetters")["messages"]

    # In a pause, the replay cannot end before it is stopped.
    api.call("pause")
    delivered = api.ids("Outbox", "delivered")
    replay = api.call("replay", body={"ids": delivered, "to_queue": api.rig.name, "rate": 1})["replay_id"]
    assert api.call("listReplays")["replays"]
    assert api.call("stopReplay", replay=replay)["state"] == "stopped"
    for kind, action, state in [
        ("Outbox", "replay", "dead"),
        ("Outbox", "discard", "returned"),
        ("Inbox", "retry", "dead"),
        ("Inbox", "skip", "retrying"),
    ]:
        api.call(action, status=409, body={"ids": api.ids(kind, state), "if_version": "0"})
        selection = api.call(action, body={"state": state, "dry_run": True})["selection"]
        assert api.call(action, body={"state": state, "selection": selection})["changed"] == 1
    api.call("resume")
    assert api.call("redrive")["moved"] == 1

    api.call("getInstance")
    for kind in ("Outbox", "Inbox"):
        api.call(f"get{kind}")
        api.call(f"list{kind}Actions")
        assert api.call(f"list{kind}Audit")["entries"]
    assert api.succeeded == set(api.operations)


def test_every_operation_refuses_as_described(api):
    for operation, (method, path) in api.operations.items():
        api.call(operation, status=401, headers={})
        api.call(operation, status=401, headers={"Authorization": "Bearer wrong"})
        if method == "post":
            api.call(operation, status=403, headers=READER)
        if "{" in path:
            api.call(operation, status=404, name="absent", queue="absent")


def test_generated_requests_get_described_answers(api):
    fill(api)
    (api.rig.folder / "openapi.json").write_text(json.dumps(api.closed_document()))
    ids = sorted({row["id"] for kind in ("Outbox", "Inbox") for row in api.rows(kind)})
    (api.rig.folder / "schemathesis.toml").write_text(f"""
        [dictionaries.ids]
        values = {ids}

        [parameters]
        "path.name" = "default"
        "path.queue" = "{api.rig.name}"
        "path.id" = {{ dictionary = "ids", probability = 0.8 }}
    """)
    command = [
        sys.executable,
        *("-m", "schemathesis.cli", "run", "openapi.json", "--url", api.url, "--no-color"),
        *("--header", f"Authorization: {ACTOR['Authorization']}", "--checks", ",".join([*CHECKS, "ignored_auth"])),
        *("--phases", "examples,coverage,fuzzing", "--max-examples", "10", "--seed", "1"),
        *("--generation-database", "none", "--suppress-health-check", "all"),
    ]
    result = subprocess.run(command, cwd=api.rig.folder, capture_output=True, text=True, timeout=5 * DEADLINE_SECONDS)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"Tested: {len(api.operations)}\n" in result.stdout


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda view, _: view["properties"]["leads"].update(type="string"), id="a wrong type"),
        pytest.param(lambda view, _: view["properties"].pop("leads"), id="a field that is left out"),
        pytest.param(lambda view, _: view["required"].append("follows"), id="a field that never comes"),
        pytest.param(lambda _, answers: answers.pop("200"), id="a status that is left out"),
    ],
)
def test_a_wrong_document_is_noticed(api, spoil):
    api.call("getInstance")
    document = api.closed_document()
    spoil(document["components"]["schemas"]["OutboxView"], document["paths"]["/api/v1/outboxes"]["get"]["responses"])
    api.judge_by(document)
    with pytest.raises(FailureGroup):
        api.call("getInstance")
