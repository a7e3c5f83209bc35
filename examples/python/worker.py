"""Usage: worker.py QUEUE

Works an inbox on PostgreSQL: adds each order to its customer's balance, once and in order.
"""

import json
import logging
import os
import sys
import time

import psycopg
from psycopg.rows import DictRow, dict_row

PAUSE_SECONDS = 0.2

log = logging.getLogger("worker")


def charge(database: psycopg.Connection[DictRow], content: str) -> None:
    database.execute(
        "INSERT INTO balances (customer, owed_cents) VALUES (%(customer)s, %(total_cents)s)"
        " ON CONFLICT (customer) DO UPDATE SET owed_cents = balances.owed_cents + excluded.owed_cents",
        json.loads(content),
    )


def work_one_row(database: psycopg.Connection[DictRow], queue: str) -> bool:
    """Tells whether there was one. It commits either way, since `take` may have parked or skipped others."""
    with database.transaction():
        row = database.execute("SELECT * FROM rabbitmq_receive_record_take(%s)", [queue]).fetchone()
        if row is None:
            return False
        try:
            with database.transaction():  # Nested, so it is a savepoint.
                charge(database, row["content"])
                database.execute("SELECT rabbitmq_receive_record_finish(%s)", [row["id"]])
        except Exception as error:
            log.exception("row %s failed", row["id"])
            database.execute("SELECT rabbitmq_receive_record_fail(%s, %s)", [row["id"], repr(error)])
        return True


def work(database: psycopg.Connection[DictRow], queue: str) -> None:
    while True:
        try:
            if work_one_row(database, queue):
                continue
        except psycopg.Error:
            if database.broken:
                raise  # A supervisor restarts the worker.
            # Such as a deadlock. Nothing was committed, so the row comes again.
            log.exception("rolled back")
        time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    logging.basicConfig()
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, row_factory=dict_row) as connection:
        work(connection, sys.argv[1])
