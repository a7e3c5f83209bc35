"""Usage: place_order.py CUSTOMER TOTAL_CENTS"""

import json
import os
import sys

import psycopg
from psycopg.rows import DictRow, dict_row


def place_order(database: psycopg.Connection[DictRow], customer: str, total_cents: int) -> None:
    with database.transaction():
        order = database.execute(
            "INSERT INTO orders (customer, total_cents) VALUES (%s, %s) RETURNING id, customer, total_cents",
            [customer, total_cents],
        ).fetchone()
        database.execute(
            "INSERT INTO rabbitmq_send_record (exchange, routing_key, ordering_key, content)"
            " VALUES ('orders', 'order.placed', %s, %s)",
            [customer, json.dumps(order)],
        )


if __name__ == "__main__":
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, row_factory=dict_row) as connection:
        place_order(connection, sys.argv[1], int(sys.argv[2]))
