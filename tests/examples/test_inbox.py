"""What another client publishes lands in the inbox intact."""

import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pika
import pytest
from pika.data import LongLong

from rig import open_rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with open_rig(tmp_path_factory.mktemp("inbox")) as rig:
        yield rig


@pytest.fixture(scope="module")
def deliver(rig):
    """Publishes (body, properties) pairs, and returns the rows that they became."""
    exchange, queue = f"{rig.name}.events", f"{rig.name}.inbox"
    topology = {
        "exchanges": [{"name": exchange, "type": "fanout"}],
        "queues": [{"name": queue, "bindings": [{"exchange": exchange}]}],
    }
    rig.start_relay({"topology": topology, "inboxes": [{"queue": queue}]})

    def deliver(*messages):
        routing_key = f"événement.{uuid.uuid4().hex}"
        for body, properties in messages:
            rig.channel.basic_publish(exchange, routing_key, body, pika.BasicProperties(**properties), mandatory=True)
        # Rows follow queue order, so once this one is stored the others are settled.
        rig.channel.basic_publish(exchange, f"{routing_key}.end", b"", mandatory=True)
        query = "SELECT * FROM rabbitmq_receive_record WHERE routing_key = %s ORDER BY id"
        rig.wait_for("the last message", lambda: rig.rows(query, f"{routing_key}.end"))
        rows = rig.rows(query, routing_key)
        assert {(row["queue"], row["exchange"], row["processed_at"]) for row in rows} == {(queue, exchange, None)}
        assert rig.count_messages(f"{queue}.dlq") == 0
        return rows

    return deliver


@pytest.mark.parametrize("text", ["Café 東京 🚚 '\"\\\r\n", ""], ids=["text", "empty"])
def test_text_is_stored_as_text(deliver, text):
    [row] = deliver((text.encode(), {}))
    assert (row["content"], row["content_bytes"]) == (text, None)


@pytest.mark.parametrize(
    "body",
    [bytes(range(256)) * 2048, b"valid\0text", "café".encode("latin-1")],
    ids=["several frames", "NUL", "not UTF-8"],
)
def test_other_bodies_are_stored_as_bytes(deliver, body):
    [row] = deliver((body, {}))
    assert (row["content"], row["content_bytes"]) == (None, body)


def test_every_header_type_is_kept(deliver):
    like_json = {
        "text": "東京",
        "empty": "",
        "nul\0name": "nul\0value",
        "true": True,
        "false": False,
        "int32": -(2**31),
        "int64 low": -(2**63),
        "int64 high": 2**63 - 1,
        "int64 small": LongLong(7),
        "double": 0.1,
        "whole double": 2.0,
        "void": None,
        "array": [1, "two", [None], {}],
        "table": {"clé": {"deep": []}},
        "x-outbox-key": "clé-7",
    }
    tagged = {
        "bytes": (b"\0\xff", {"$bytes": "00ff"}),
        "decimal": (Decimal("-12.345"), {"$decimal": "-12345e-3"}),
        "timestamp": (datetime.fromtimestamp(2**32, UTC), {"$timestamp": 2**32}),
        "nested": ([{"inner": b"a"}], [{"inner": {"$bytes": "61"}}]),
        "lookalike": ({"$bytes": "00"}, {"$table": {"$bytes": "00"}}),
    }
    sent = like_json | {name: value for name, (value, _) in tagged.items()}
    expected = like_json | {name: value for name, (_, value) in tagged.items()}

    [row] = deliver((b"", {"headers": sent}))

    stored = json.loads(row["headers"])
    stored.pop("x-delivery-count", None)  # Some versions of the broker add it to a first delivery.
    # As text, since Python takes True, 1 and 1.0 for equal.
    assert json.dumps(stored, sort_keys=True, indent=1) == json.dumps(expected, sort_keys=True, indent=1)
    assert row["ordering_key"] == "clé-7"


def test_every_property_is_kept(rig, deliver):
    properties = {
        "content_type": "application/json",
        "content_encoding": "identity",
        "delivery_mode": 2,
        "priority": 7,
        "correlation_id": "requête\0-1",
        "reply_to": "replies",
        "expiration": "600000",
        "timestamp": 1_700_000_000,
        "type": "order.placed",
        "user_id": rig.broker_parameters.credentials.username,
        "app_id": "shop",
        "cluster_id": "east",
    }
    [row] = deliver((b"{}", {**properties, "message_id": "numéro-1"}))
    assert json.loads(row["properties"]) == properties
    assert row["message_id"] == "numéro-1"


def test_messages_without_an_id_are_all_stored(deliver):
    rows = deliver(*[(b"same", properties) for properties in [{}, {}, {"message_id": ""}, {"message_id": ""}]])
    assert [(row["message_id"], row["content"]) for row in rows] == [(None, "same")] * 4


def test_only_an_exactly_repeated_id_is_dropped(deliver):
    def stored(*ids):
        rows = deliver(*[(b"same", {"message_id": message_id}) for message_id in ids])
        return [(row["message_id"], row["dead_at"] is not None) for row in rows]

    assert stored("a", "a", "A", "a ") == [("a", False), ("A", False), ("a ", False)]
    # Each delivery has a routing key of its own, so this "a" is an id clash.
    assert stored("a", "b") == [("a", True), ("b", False)]


def test_an_id_with_nul_is_stored_in_quotes_and_differs_from_its_lookalike(deliver):
    ids = ["a\0b", json.dumps("a\0b"), "a\0b"]
    rows = deliver(*[(b"", {"message_id": message_id}) for message_id in ids])
    assert [json.loads(row["message_id"]) for row in rows] == ["a\0b", "a\0b"]


def test_a_message_that_cannot_be_copied_is_kept_and_holds_up_no_other(tmp_path):
    with open_rig(tmp_path) as rig:
        queue = f"{rig.name}.inbox"
        rig.start_relay({"topology": {"exchanges": [], "queues": [{"name": queue}]}, "inboxes": [{"queue": queue}]})
        rig.database.execute("ALTER TABLE rabbitmq_receive_record ADD CHECK (content = 'good')")
        for body, kind in [(b"uncopyable", "a\0b"), (b"rejected", None), (b"good", None)]:
            rig.channel.basic_publish("", queue, body, pika.BasicProperties(type=kind), mandatory=True)
        assert rig.receive(f"{queue}.dlq")[2] == b"rejected"
        rig.wait_for("the good row", lambda: rig.rows("SELECT id FROM rabbitmq_receive_record"))
        [(relay, log)] = rig.processes
        relay.terminate()
        assert relay.wait() == 0
        assert "cannot be dead-lettered" in log.read_text()
        rig.wait_for("the message to be back", lambda: rig.count_messages(queue) == 1)
