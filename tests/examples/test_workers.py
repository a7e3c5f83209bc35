"""Two of each example worker at once give every message its effect once, in order, and record what fails."""

import contextlib
import json
import os
import sys
import uuid
from itertools import accumulate
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row

from rig import connect_to_mysql, open_shop

ON_POSTGRES = ["python", "java"]
ON_MYSQL = ["node"]

# Every balance that a customer has had, which shows a repeated or a misplaced effect.
POSTGRES_HISTORY = [
    "CREATE TABLE history (id serial, customer text, owed_cents bigint)",
    """CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO history (customer, owed_cents) VALUES (NEW.customer, NEW.owed_cents); RETURN NULL; END $$""",
    "CREATE TRIGGER remember AFTER INSERT OR UPDATE ON balances FOR EACH ROW EXECUTE FUNCTION remember()",
]
MYSQL_HISTORY = [
    "CREATE TABLE history (id serial, customer text CHARACTER SET utf8mb4, owed_cents bigint)",
    *(
        f"CREATE TRIGGER remember_{event} AFTER {event} ON balances FOR EACH ROW"
        " INSERT INTO history (customer, owed_cents) VALUES (NEW.customer, NEW.owed_cents)"
        for event in ("INSERT", "UPDATE")
    ),
]


def command(language):
    return {
        "python": [sys.executable, "python/worker.py"],
        "node": ["node", Path(os.environ["TEST_NODE_EXAMPLE"], "worker.js")],
        # The first tier alone starts faster.
        "java": ["java", "-XX:TieredStopAtLevel=1", "-cp", os.environ["TEST_JDBC_DRIVER"], "java/Worker.java"],
    }[language]


def new_customer():
    return f"Café 🚚 '{uuid.uuid4().hex}"


def run(connection, statement, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return list(cursor.fetchall()) if cursor.description else []


class Billing:
    """The workers' side of a shop: its inbox and its balances, in either database."""

    def __init__(self, shop, is_mysql):
        self.shop = shop
        self.is_mysql = is_mysql
        self.database = shop.enter_context(self.connect())

    def connect(self):
        if self.is_mysql:
            return connect_to_mysql(self.shop.environment["MYSQL_URL"])
        return psycopg.connect(self.shop.environment["DATABASE_URL"], autocommit=True, row_factory=dict_row)

    def run(self, statement, *parameters):
        return run(self.database, statement, *parameters)

    def order(self, customer, total_cents):
        content = json.dumps({"customer": customer, "total_cents": total_cents})
        self.shop.send("orders", "order.placed", customer, content)

    def inbox(self, customer):
        return self.run("SELECT * FROM rabbitmq_receive_record WHERE ordering_key = %s ORDER BY id", customer)

    def history(self, customer):
        rows = self.run("SELECT owed_cents FROM history WHERE customer = %s ORDER BY id", customer)
        return [row["owed_cents"] for row in rows]

    def await_processed(self, customer, count):
        def is_done():
            return sum(row["processed_at"] is not None for row in self.inbox(customer)) == count

        self.shop.wait_for(f"{count} processed rows of {customer}", is_done)

    def await_failure(self, customer):
        [row] = self.shop.wait_for("an attempt", lambda: [row for row in self.inbox(customer) if row["attempts"]])
        return row

    def has_blocked_worker(self):
        if self.is_mysql:
            running = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE %s"
            return self.run(running, "INSERT INTO balances%")
        return self.run(
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'"
        )

    @contextlib.contextmanager
    def blocking_a_worker(self, customer, total_cents):
        """Keeps a worker in the middle of the customer's first order. Gives the transaction that it waits for."""
        with self.connect() as rival:
            run(rival, "BEGIN")
            run(rival, "INSERT INTO balances (customer, owed_cents) VALUES (%s, 0)", customer)
            self.order(customer, total_cents)
            self.shop.wait_for("a worker to wait for the balance", self.has_blocked_worker)
            yield rival
            run(rival, "ROLLBACK")


@pytest.fixture(scope="module")
def open_billings():
    """By language. The tests share them, since Java is slow to start."""
    with contextlib.ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def billing(language, open_billings, tmp_path):
    stack, billings = open_billings
    if language not in billings:
        is_mysql = language in ON_MYSQL
        shop = stack.enter_context(open_shop(tmp_path, inbox="mysql" if is_mysql else "postgres"))
        billing = Billing(shop, is_mysql)
        for statement in MYSQL_HISTORY if is_mysql else POSTGRES_HISTORY:
            billing.run(statement)
        for _ in range(2):
            shop.enter_context(shop.running(*command(language), shop.queue))
        billings[language] = billing
    return billings[language]


@pytest.mark.parametrize("language", ON_POSTGRES + ON_MYSQL)
def test_the_second_worker_takes_other_keys_and_not_the_busy_one(billing):
    busy = new_customer()
    other = new_customer()
    with billing.blocking_a_worker(busy, 1):
        billing.order(busy, 10)
        billing.shop.wait_for("the second order", lambda: len(billing.inbox(busy)) == 2)
        billing.order(other, 100)
        # A worker that had taken the second order would now wait too, and leave nobody for this one.
        billing.await_processed(other, 1)

    billing.await_processed(busy, 2)
    assert billing.history(busy) == [1, 11]


@pytest.mark.parametrize("language", ON_POSTGRES + ON_MYSQL)
def test_each_message_takes_effect_once_and_in_its_keys_order(billing):
    customers = [new_customer() for _ in range(4)]
    totals = range(1, 26)
    with billing.shop.database.transaction():
        for total in totals:
            for customer in customers:
                billing.order(customer, total)

    for customer in customers:
        billing.await_processed(customer, len(totals))
        assert billing.history(customer) == list(accumulate(totals))
        assert {row["attempts"] for row in billing.inbox(customer)} == {0}


@pytest.mark.parametrize("language", ON_POSTGRES + ON_MYSQL)
def test_failing_work_is_recorded_and_holds_only_its_key(billing):
    failing = new_customer()
    other = new_customer()
    billing.order(failing, None)
    billing.order(failing, 10)
    failed = billing.await_failure(failing)
    assert "owed_cents" in failed["last_error"]
    assert failed["next_attempt_at"] is not None

    billing.shop.wait_for("the next row to be parked", lambda: any(row["parked"] for row in billing.inbox(failing)))
    billing.order(other, 100)
    billing.await_processed(other, 1)
    assert [row["processed_at"] for row in billing.inbox(failing)] == [None, None]

    billing.shop.succeed(*billing.shop.relay, "inbox", "skip", str(failed["id"]))
    billing.await_processed(failing, 2)
    assert billing.history(failing) == [10]


@pytest.mark.parametrize("language", ON_POSTGRES)
def test_a_broken_deferred_foreign_key_is_recorded_as_an_attempt(billing):
    customer = new_customer()
    billing.run("CREATE TABLE customers (name text PRIMARY KEY)")
    billing.run(
        "ALTER TABLE balances ADD CONSTRAINT known_customer FOREIGN KEY (customer) REFERENCES customers"
        " DEFERRABLE INITIALLY DEFERRED NOT VALID"
    )
    try:
        billing.order(customer, 10)
        failed = billing.await_failure(customer)
        assert "known_customer" in failed["last_error"]
        assert failed["processed_at"] is None
        assert billing.history(customer) == []

        billing.run("INSERT INTO customers VALUES (%s)", customer)
        billing.run("UPDATE rabbitmq_receive_record SET next_attempt_at = NULL WHERE id = %s", failed["id"])
        billing.await_processed(customer, 1)
        assert billing.history(customer) == [10]
    finally:
        billing.run("DROP TABLE customers CASCADE")


@pytest.mark.parametrize("language", ON_POSTGRES)
def test_a_worker_goes_on_after_an_error_at_the_commit(billing):
    customer = new_customer()
    # The victim of a real deadlock depends on timing, so a trigger raises its error. No rollback resets a sequence.
    billing.run("""
        CREATE SEQUENCE commits;
        CREATE FUNCTION refuse_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('commits') = 1 THEN RAISE deadlock_detected; END IF; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER refuse_once AFTER UPDATE ON rabbitmq_receive_record INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.processed_at IS NOT NULL) EXECUTE FUNCTION refuse_once();
    """)
    billing.order(customer, 10)

    billing.await_processed(customer, 1)
    assert billing.run("SELECT last_value FROM commits") == [{"last_value": 2}]
    assert billing.history(customer) == [10]
    assert [row["attempts"] for row in billing.inbox(customer)] == [0]
    assert [process.poll() for process, _ in billing.shop.processes] == [None] * 3


@pytest.mark.parametrize("language", ON_MYSQL)
def test_a_worker_goes_on_after_a_deadlock(billing):
    customer = new_customer()
    with billing.blocking_a_worker(customer, 10) as rival:
        # The victim is the transaction that has changed less.
        run(rival, "INSERT INTO history (owed_cents) VALUES " + ", ".join(["(0)"] * 100))
        [row] = billing.inbox(customer)
        # The worker holds this lock, so only its rollback lets the statement end.
        run(rival, "SELECT id FROM rabbitmq_receive_record WHERE id = %s FOR UPDATE", row["id"])

    billing.await_processed(customer, 1)
    assert billing.history(customer) == [10]
    assert [row["attempts"] for row in billing.inbox(customer)] == [0]
    assert [process.poll() for process, _ in billing.shop.processes] == [None] * 3
