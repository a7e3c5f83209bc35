"""Each writer stores an order and its message together, or neither."""

import json
import os
import sys
from pathlib import Path

import pytest

from rig import open_shop

CUSTOMER = 'Café "l\'été" \\ 東京 🚚'

pytestmark = pytest.mark.parametrize("language", ["python", "django", "node", "java", "php", "sql"])


@pytest.fixture(scope="module")
def shared_shop(tmp_path_factory):
    with open_shop(tmp_path_factory.mktemp("writers")) as shop:
        yield shop


@pytest.fixture
def shop(shared_shop):
    shared_shop.database.execute("DELETE FROM rabbitmq_send_record; DELETE FROM orders")
    shared_shop.channel.queue_purge(shared_shop.queue)
    return shared_shop


def command(shop, language, customer, total_cents):
    if language == "sql":
        variables = ["ON_ERROR_STOP=1", f"customer={customer}", f"total_cents={total_cents}"]
        options = [f"--set={variable}" for variable in variables]
        return ["psql", "--no-psqlrc", *options, "--file=sql/place_order.sql", shop.environment["DATABASE_URL"]]
    program = {
        "python": [sys.executable, "python/place_order.py"],
        "django": [sys.executable, "django/manage.py", "place_order"],
        "node": ["node", Path(os.environ["TEST_NODE_EXAMPLE"], "place-order.js")],
        # The first tier alone starts faster.
        "java": ["java", "-XX:TieredStopAtLevel=1", "-cp", os.environ["TEST_JDBC_DRIVER"], "java/PlaceOrder.java"],
        "php": ["php", "php/place_order.php"],
    }[language]
    return [*program, customer, str(total_cents)]


def test_the_order_is_stored_and_its_message_arrives(shop, language):
    shop.succeed(*command(shop, language, CUSTOMER, 1250))

    [order] = shop.rows("SELECT * FROM orders")
    assert (order["customer"], order["total_cents"]) == (CUSTOMER, 1250)
    delivery, properties, body = shop.receive(shop.queue)
    assert json.loads(body.decode()) == order
    assert (delivery.exchange, delivery.routing_key) == (shop.exchange, "order.placed")
    assert properties.content_type == "application/json"
    assert properties.headers["x-outbox-key"] == CUSTOMER
    assert properties.message_id

    shop.wait_for("the confirm", lambda: shop.rows("SELECT id FROM rabbitmq_send_record WHERE ack = 1"))
    # An ORM that wrote NULL to these would have overridden their defaults.
    defaults = "SELECT return_message, attempts, num_nulls(inserted_at, create_time) AS nulls FROM rabbitmq_send_record"
    assert shop.rows(defaults) == [{"return_message": 1, "attempts": 0, "nulls": 0}]


@pytest.mark.parametrize("table", ["orders", "rabbitmq_send_record"])
def test_a_failed_write_stores_and_sends_nothing(shop, language, table):
    # Deferred, so that both inserts have run by the time that it fails.
    shop.database.execute(f"""
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'refused at commit'; END $$;
        CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON {table} INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION refuse();
    """)
    try:
        result = shop.run(*command(shop, language, CUSTOMER, 1250))
    finally:
        shop.database.execute("DROP FUNCTION refuse CASCADE")

    assert result.returncode != 0
    assert "refused at commit" in result.stdout
    assert shop.rows("SELECT * FROM orders") == []
    assert shop.rows("SELECT * FROM rabbitmq_send_record") == []
    # A message of the failed order would be ahead of this one, since they share a key.
    shop.send("orders", "order.placed", CUSTOMER, "marker")
    assert shop.receive(shop.queue)[2] == b"marker"
