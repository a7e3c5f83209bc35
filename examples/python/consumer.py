"""Usage: consumer.py QUEUE

Adds each order to its customer's balance once, however often the message arrives.
Sends a receipt for each message that asks for one.
"""

import json
import logging
import os
import sys
from functools import partial

import pika
import psycopg
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic, BasicProperties

RECEIPT_QUEUE_PREFIX = "outbox-relay.receipts."

log = logging.getLogger("consumer")


def handle(database: psycopg.Connection, message_id: str | bytes | None, body: bytes) -> None:
    # The id commits with the effect, so a failed try leaves no trace and a repeat finds the id.
    with database.transaction():
        claim = database.execute(
            "INSERT INTO handled_messages (message_id) VALUES (%s) ON CONFLICT DO NOTHING", [message_id]
        )
        if claim.rowcount == 0:
            log.info("%s is a duplicate", message_id)
            return
        database.execute(
            "INSERT INTO balances (customer, owed_cents) VALUES (%(customer)s, %(total_cents)s)"
            " ON CONFLICT (customer) DO UPDATE SET owed_cents = balances.owed_cents + excluded.owed_cents",
            json.loads(body),
        )


def send_receipt(channel: BlockingChannel, queue: str, properties: BasicProperties) -> None:
    headers = properties.headers or {}
    receipt_to, token = headers.get("x-outbox-receipt-to"), headers.get("x-outbox-receipt")
    # Without the check of the prefix, a message could make this program write to any queue.
    if isinstance(receipt_to, str) and receipt_to.startswith(RECEIPT_QUEUE_PREFIX) and isinstance(token, str):
        # It needs no confirm: if it is lost, the message comes again and gets another.
        channel.basic_publish("", receipt_to, json.dumps({"queue": queue, "received": [token]}))


def on_message(
    database: psycopg.Connection,
    queue: str,
    channel: BlockingChannel,
    delivery: Basic.Deliver,
    properties: BasicProperties,
    body: bytes,
) -> None:
    assert delivery.delivery_tag is not None
    try:
        handle(database, properties.message_id, body)
    except Exception:
        if database.broken:
            raise  # Going on would use up the deliveries of every message in the queue.
        log.exception("%s failed", properties.message_id)
        # The broker counts rejections, and dead-letters at the queue's delivery_limit.
        channel.basic_reject(delivery.delivery_tag, requeue=True)
    else:
        # Only after the commit, and for a repeat too, since the first receipt may have been lost.
        send_receipt(channel, queue, properties)
        channel.basic_ack(delivery.delivery_tag)


def consume(queue: str) -> None:
    with (
        psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as database,
        # Unlike pika.Connection, this lets an exception from the callback end the program.
        pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as broker,
    ):
        channel = broker.channel()
        channel.basic_qos(prefetch_count=20)
        channel.basic_consume(queue, partial(on_message, database, queue), auto_ack=False)
        channel.start_consuming()


if __name__ == "__main__":
    logging.basicConfig()
    log.setLevel(logging.INFO)
    consume(sys.argv[1])
