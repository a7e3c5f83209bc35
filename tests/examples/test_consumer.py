"""The consumer applies each message once, and loses none."""

import json
import sys

import pytest

from rig import DEADLINE_SECONDS, open_shop

CUSTOMER = "Café 東京"


@pytest.fixture
def shop(tmp_path):
    with open_shop(tmp_path) as shop:
        yield shop


def consumer(shop):
    return shop.running("env", "PGAPPNAME=consumer", sys.executable, "python/consumer.py", shop.queue)


def send(shop, total_cents, message_id):
    body = json.dumps({"customer": CUSTOMER, "total_cents": total_cents})
    shop.send("orders", "order.placed", CUSTOMER, body, message_id)


def await_handling(shop, message_id):
    query = "SELECT * FROM handled_messages WHERE message_id = %s"
    shop.wait_for(f"{message_id} to be handled", lambda: shop.rows(query, message_id))


def balances(shop):
    return {row["customer"]: row["owed_cents"] for row in shop.rows("SELECT * FROM balances")}


def test_a_resent_message_is_applied_once_and_acked(shop):
    with consumer(shop) as (_, log):
        shop.succeed(sys.executable, "python/place_order.py", CUSTOMER, "1250")
        [first] = shop.wait_for("the order", lambda: shop.rows("SELECT * FROM handled_messages"))
        resend = "UPDATE rabbitmq_send_record SET ack = 0 WHERE ack = 1 RETURNING id"
        shop.wait_for("the confirm", lambda: shop.rows(resend))
        shop.wait_for("the repeat", lambda: f"{first['message_id']} is a duplicate" in log.read_text())
        # More than the prefetch, so that the last arrives only if the others were acked.
        for n in range(25):
            send(shop, 1, f"later-{n}")
        await_handling(shop, "later-24")

    assert balances(shop) == {CUSTOMER: 1275}
    assert shop.count_messages(f"{shop.queue}.dlq") == 0


def test_a_failing_message_is_dead_lettered_after_three_tries(shop):
    with consumer(shop) as (_, log):
        send(shop, "not a number", "bad")
        send(shop, 300, "good")
        _, properties, _ = shop.receive(f"{shop.queue}.dlq")
        await_handling(shop, "good")

    assert properties.message_id == "bad"
    assert properties.headers["x-first-death-reason"] == "delivery_limit"
    assert log.read_text().count("bad failed") == 3
    # Had its id stayed, the message would be dropped as a duplicate when it is redriven.
    assert shop.rows("SELECT message_id FROM handled_messages") == [{"message_id": "good"}]
    assert balances(shop) == {CUSTOMER: 300}


def test_losing_the_database_ends_the_consumer_and_keeps_the_message(shop):
    with consumer(shop) as (process, _):
        send(shop, 100, "before")
        await_handling(shop, "before")
        [backend] = shop.rows(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'consumer'"
        )
        shop.rows("SELECT pg_terminate_backend(%s)", backend["pid"])
        send(shop, 20, "during")
        assert process.wait(DEADLINE_SECONDS) != 0

    with consumer(shop):
        await_handling(shop, "during")
    assert balances(shop) == {CUSTOMER: 120}
