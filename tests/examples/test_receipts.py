"""The consumer sends the receipts that the sender needs, and no others."""

import json
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import pika
import pytest

from rig import Rig, open_shop

CONSUMER = (sys.executable, "python/consumer.py")
ORDER = json.dumps({"customer": "acme", "total_cents": 1250})


@pytest.fixture
def shop(tmp_path: Path) -> Iterator[Rig]:
    with open_shop(tmp_path, receipts=True) as shop:
        yield shop


def send_order(shop: Rig, message_id: str) -> int:
    return shop.insert(exchange="orders", routing_key="order.placed", content=ORDER, message_id=message_id)["id"]


def owed(shop: Rig) -> list[int]:
    return [row["owed_cents"] for row in shop.rows("SELECT owed_cents FROM balances")]


def test_the_sender_shows_when_an_order_was_received(shop: Rig) -> None:
    row = send_order(shop, "order")
    shop.await_delivery()
    before = shop.receipt(row)
    assert (before["queue"], before["state"], before["received_at"]) == (shop.queue, "awaited", None)

    with shop.running(*CONSUMER, shop.queue):
        receipt = shop.await_receipt(row)

    [handled] = shop.rows("SELECT handled_at, now() FROM handled_messages")
    assert handled["handled_at"].replace(microsecond=0) <= datetime.fromisoformat(receipt["received_at"])
    assert datetime.fromisoformat(receipt["received_at"]) <= handled["now"]
    assert owed(shop) == [1250]


def test_a_purged_order_arrives_by_repair(shop: Rig) -> None:
    row = send_order(shop, "order")
    shop.await_delivery()
    assert shop.channel.queue_purge(shop.queue).method.message_count == 1

    with shop.running(*CONSUMER, shop.queue):
        shop.await_receipt(row)
        # The receipt can overtake the record of the repair.
        shop.wait_for("the repair to be counted", lambda: shop.receipt(row)["repairs"])

    assert shop.rows("SELECT message_id FROM handled_messages") == [{"message_id": "order"}]
    assert owed(shop) == [1250]


def test_a_repeat_gets_a_receipt_too(shop: Rig) -> None:
    shop.database.execute("INSERT INTO handled_messages (message_id) VALUES ('order')")
    with shop.running(*CONSUMER, shop.queue):
        shop.await_receipt(send_order(shop, "order"))

    assert owed(shop) == []


def test_no_receipt_goes_to_another_queue_or_tells_of_a_failure(shop: Rig) -> None:
    receipts, other = f"outbox-relay.receipts.{shop.name}", f"{shop.name}.other"
    for queue in (receipts, other):
        shop.channel.queue_declare(queue, exclusive=True)
    for name, receipt_to, body in [("astray", other, ORDER), ("bad", receipts, "no JSON"), ("good", receipts, ORDER)]:
        headers = {"x-outbox-receipt-to": receipt_to, "x-outbox-receipt": f"token of {name}"}
        shop.channel.basic_publish("", shop.queue, body, pika.BasicProperties(message_id=name, headers=headers))

    with shop.running(*CONSUMER, shop.queue):
        _, _, first = shop.receive(receipts)

    assert json.loads(first) == {"queue": shop.queue, "received": ["token of good"]}
    assert shop.count_messages(other) == 0
    assert owed(shop) == [2500]
