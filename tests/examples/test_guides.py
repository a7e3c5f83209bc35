"""The SQL and the commands of the guides by task do what those say, run as they are printed."""

import contextlib
import json
import os
import re
import shlex
import sqlite3
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pika
import psycopg
import pymysql
import pytest

from rig import EXAMPLES, Rig, open_rig

ERRORS = (psycopg.Error, pymysql.Error, sqlite3.Error)
SERVERS = ["postgres", "mysql"]
DATABASES = [*SERVERS, "sqlite"]


def blocks(page: str) -> dict[str, list[str]]:
    """A page's code, by its heading."""
    text = (EXAMPLES.parent / "docs" / page).read_text()
    block = re.compile(r"^```\w+\n(.*?)^```", re.DOTALL | re.MULTILINE)
    sections = {section.partition("\n")[0]: block.findall(section) for section in text.split("\n## ")}
    return {heading.removeprefix("# "): found for heading, found in sections.items() if found}


ONCE, TENANTS, ERASURE, SQLITE = (blocks(f"{page}.md") for page in ("insert-once", "tenants", "erasure", "sqlite"))
ONCE_ON = {"postgres": ONCE["PostgreSQL"], "mysql": ONCE["MySQL and MariaDB"], "sqlite": ONCE["SQLite"]}


def statements(script: str) -> list[str]:
    return [it for it in script.split(";\n") if it.strip()]


class Site:
    """A database of any kind, with a relay whose exchange `orders` leads to one queue."""

    def __init__(self, rig: Rig, kind: str) -> None:
        self.rig, self.kind = rig, kind
        self.queue = f"{rig.name}.billing"
        self.tenant, self.shared = (f"{name}_{rig.name[-12:]}" for name in ("acme", "shared"))
        if kind == "postgres":
            self.url = urlsplit(rig.environment["OUTBOX_DATABASE__URL"])
        elif kind == "mysql":
            self.url = urlsplit(os.environ["TEST_MYSQL_URL"])
            server = self.connect().cursor()
            server.execute(f"CREATE DATABASE {rig.name}")
            rig.callback(server.execute, f"DROP DATABASE {rig.name}")
            self.url = self.url._replace(path=f"/{rig.name}")
        self.file = rig.folder / "shop.db"
        rig.environment["OUTBOX_DATABASE__URL"] = f"sqlite:///{self.file}" if kind == "sqlite" else self.url.geturl()
        self.connection = self.connect()

    def connect(self, as_tenant: bool = False) -> Any:
        if self.kind == "sqlite":
            connection = sqlite3.connect(self.file, isolation_level=None)
        else:
            user, password = (self.tenant, "secret") if as_tenant else (self.url.username, self.url.password or "")
            login = {"user": user, "password": unquote(password), "autocommit": True}
            if self.kind == "postgres":
                connection = psycopg.connect(self.url.geturl(), **login)
            else:
                connection = pymysql.connect(
                    host=self.url.hostname,
                    port=self.url.port,
                    database=None if as_tenant else self.url.path[1:],
                    **login,
                )
        return self.rig.enter_context(contextlib.closing(connection))

    def rename(self, text: str) -> str:
        """Gives the names that a whole server shares those of this test."""
        text = re.sub(r"\bshared\b", self.shared, re.sub(r"\bacme\b", self.tenant, text))
        return text.replace("'orders'", f"'{self.rig.name}'")

    def sql(self, script: str, connection: Any = None) -> list[tuple[Any, ...]]:
        cursor = (connection or self.connection).cursor()
        for statement in statements(self.rename(script)):
            cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else []

    def column(self, query: str, connection: Any = None) -> list[Any]:
        return [value for (value,) in self.sql(query, connection)]

    def migrate(self, **settings: Any) -> None:
        topology = {
            "exchanges": [{"name": self.rig.name, "type": "fanout"}],
            "queues": [{"name": self.queue, "type": "classic", "bindings": [{"exchange": self.rig.name}]}],
        }
        self.rig.prepare_relay({"topology": topology, **settings})

    def add_tenant(self) -> None:
        """Makes the user `acme`, with no rights, and the schemas or databases `acme` and `shared`."""
        if self.kind == "postgres":
            self.sql("CREATE ROLE acme LOGIN PASSWORD 'secret'")
            self.rig.callback(self.sql, "DROP OWNED BY acme CASCADE;\nDROP ROLE acme")
            self.sql("CREATE SCHEMA acme AUTHORIZATION acme;\nCREATE SCHEMA shared")
        else:
            self.sql("CREATE USER acme IDENTIFIED BY 'secret';\nCREATE DATABASE acme;\nCREATE DATABASE shared")
            self.rig.callback(self.sql, "DROP USER acme;\nDROP DATABASE acme;\nDROP DATABASE shared")

    def relay(self, *words: str) -> None:
        self.rig.succeed(*self.rig.relay, *words)

    def ask(self, *words: str) -> Any:
        return json.loads(self.rig.run(*self.rig.relay, *words, "--json").stdout.splitlines()[-1])

    def drain(self) -> list[pika.BasicProperties]:
        """Relays what is due, and empties the queue."""
        self.relay("run", "--drain")
        return [self.rig.receive(self.queue)[1] for _ in range(self.rig.count_messages(self.queue))]


@pytest.fixture
def site(tmp_path: Path, kind: str) -> Iterator[Site]:
    with open_rig(tmp_path) as rig:
        yield Site(rig, kind)


def test_the_guides_have_no_block_that_is_not_run_here() -> None:
    assert [[len(found) for found in page.values()] for page in (ONCE, TENANTS, ERASURE, SQLITE)] == [
        [2, 2, 2],
        [1, 1, 2, 1, 1],
        [3, 1, 1, 1],
        [2],
    ]


@pytest.mark.parametrize("kind", DATABASES)
def test_an_event_is_inserted_once_while_its_row_is_there(site: Site) -> None:
    index, insert = ONCE_ON[site.kind]
    site.migrate(relay={"store_message_id": True})
    site.sql(index)
    for message_id in ("'order-7-paid'", "NULL", "''") * 2:
        site.sql(insert.replace("'order-7-paid'", message_id))

    sent = [it.message_id for it in site.drain()]
    # The second row with an empty id is lost, as the guide warns.
    assert len(set(sent)) == len(sent) == 4
    assert site.column("SELECT message_id FROM rabbitmq_send_record ORDER BY id") == sent
    delivered = site.sql("SELECT * FROM rabbitmq_send_record ORDER BY id")
    site.sql(insert)
    assert site.sql("SELECT * FROM rabbitmq_send_record ORDER BY id") == delivered

    site.relay("purge", "--older-than", "1ms", "--yes")
    site.rig.environment["OUTBOX_RELAY__ON_CONFIRM"] = "delete"
    site.sql(insert)
    assert [it.message_id for it in site.drain()] == ["order-7-paid"]
    site.sql(insert)
    assert site.column("SELECT ack FROM rabbitmq_send_record") == [0]


@pytest.mark.parametrize("kind", SERVERS)
def test_inserting_once_needs_the_listed_grants_and_hides_no_other_error(site: Site) -> None:
    index, insert = ONCE_ON[site.kind]
    site.add_tenant()
    site.migrate()
    site.sql(index)
    site.sql("GRANT INSERT ON rabbitmq_send_record TO acme")
    application = site.connect(as_tenant=True)
    if site.kind == "mysql":
        application.select_db(site.rig.name)
    for right in ["SELECT"] if site.kind == "postgres" else ["UPDATE", "SELECT"]:
        with pytest.raises(ERRORS, match="denied"):
            site.sql(insert, application)
        site.sql(f"GRANT {right} ON rabbitmq_send_record TO acme")

    with pytest.raises(ERRORS, match="too long"):
        site.sql(insert.replace("order.paid", "x" * 256), application)
    site.sql(insert, application)
    assert site.column("SELECT routing_key FROM rabbitmq_send_record") == ["order.paid"]


@pytest.mark.parametrize("kind", SERVERS)
def test_a_partitioned_outbox_refuses_the_unique_index(site: Site) -> None:
    printed = site.rig.run(os.environ["TEST_RELAY_BINARY"], "migrate", "--print", "--partitioned").stdout
    site.sql(re.search(r"(?s)CREATE TABLE .rabbitmq_send_record. .*?;\n", printed)[0])

    with pytest.raises(ERRORS, match="must include all"):
        site.sql(ONCE_ON[site.kind][0].replace("CONCURRENTLY ", ""))


def share_an_outbox(site: Site) -> str:
    """Gives the guide's insert."""
    site.add_tenant()
    [settings], [insert] = TENANTS["Many tenants, one outbox"], TENANTS["What a row says"]
    site.migrate(**tomllib.loads(site.rename(settings)))
    return insert


@pytest.mark.parametrize("kind", SERVERS)
def test_a_tenant_that_may_only_insert_sends_through_the_shared_outbox(site: Site) -> None:
    insert = share_an_outbox(site)
    if site.kind == "postgres":
        for script in TENANTS["A schema each, on PostgreSQL"]:
            site.sql(script)
        insert = insert.replace("shared.", "")
    else:
        site.sql(*TENANTS["A database each, on MySQL and MariaDB"])
    site.sql("CREATE TABLE acme.orders (id integer);\nGRANT INSERT ON acme.orders TO acme")
    tenant = site.connect(as_tenant=True)

    for end in ("ROLLBACK", "COMMIT"):
        site.sql(f"BEGIN;\nINSERT INTO acme.orders VALUES (7);\n{insert};\n{end}", tenant)

    [message] = site.drain()
    assert site.column("SELECT id FROM acme.orders") == [7]
    assert message.headers["tenant"] == site.tenant
    assert message.headers["x-outbox-key"] == f"{site.tenant}:order-7"
    with pytest.raises(ERRORS, match="denied"):
        site.sql("SELECT content FROM shared.rabbitmq_send_record", tenant)


@pytest.mark.parametrize("kind", SERVERS)
def test_a_view_keeps_a_tenant_to_its_own_rows(site: Site) -> None:
    insert = share_an_outbox(site)
    site.sql(*TENANTS["A view for each tenant"])
    site.sql(insert.replace("acme", "globex"))
    insert = insert.replace("shared.", "")
    tenant = site.connect(as_tenant=True)
    if site.kind == "mysql":
        tenant.select_db(site.tenant)

    for value in ("'acme:order-7'", "'acme:order-7-paid'"):
        with pytest.raises(ERRORS, match=r"(?i)check option"):
            site.sql(insert.replace(value, value.replace("acme:", "")), tenant)
    site.sql(insert.replace("order-7", "order-8"), tenant)
    site.sql("UPDATE shared.rabbitmq_send_record SET deliver_at = '2020-01-01'")
    site.sql(insert, tenant)
    cancel = blocks("timers.md")["Cancel an unpaid order after 30 minutes"][1]
    for timer in site.column("SELECT id FROM shared.rabbitmq_send_record"):
        site.sql(cancel.replace(":id", str(timer)), tenant)

    assert site.column("SELECT message_id FROM rabbitmq_send_record", tenant) == [f"{site.tenant}:order-7-paid"]
    assert {it.message_id for it in site.drain()} == {"globex:order-7-paid", f"{site.tenant}:order-7-paid"}


def traces_of(site: Site, text: str, table: str, suffixes: list[str]) -> list[str]:
    """Those of the table and its side tables that have the text in any column."""
    tables = [table, *(f"{table}_{it}" for it in suffixes)]
    return [it for it in tables if text in repr(site.sql(f"SELECT * FROM {it}"))]


@pytest.mark.parametrize("kind", DATABASES)
def test_erasing_in_the_outbox_leaves_nothing_to_send_or_repair(site: Site) -> None:
    # Receipts name their queue by the outbox's id, which the rig can read only in PostgreSQL.
    site.migrate()
    site.rig.relay[-1].write_text(json.dumps({"routes": [{"exchange": site.rig.name, "receivers": [site.queue]}]}))
    [outbox_id] = site.column("SELECT outbox_id FROM rabbitmq_send_record_lease")
    site.rig.callback(site.rig.channel.queue_delete, f"outbox-relay.receipts.{outbox_id}")
    site.sql("""
        INSERT INTO rabbitmq_send_record (id, exchange, ordering_key, content, properties) VALUES
            (41, 'orders', 'customer-42', 'Ada is owed a receipt', NULL),
            (42, 'orders', 'customer-42', 'Ada is dead', '{"Ada": 1}'),
            (43, 'orders', 'customer-42', 'Ada is held', NULL),
            (44, 'orders', 'customer-43', 'Bob', NULL)
    """)
    assert len(site.drain()) == 2
    assert site.ask("status")["outboxes"][0]["awaiting_receipt"] == 2
    site.relay("replay", "--state", "held", "--ordering-key", "customer-42", "--yes")
    find, discard, delete = ERASURE["In the outbox"]

    assert sorted(site.column(find)) == [41, 42, 43]
    site.relay(*shlex.split(discard)[1:])
    [status] = site.ask("status")["outboxes"]
    assert [status[it] for it in ("awaiting_receipt", "unsent", "held", "dead")] == [1, 0, 0, 0]
    site.sql(delete)
    side_tables = ["lease", "receipts", "replays", "resends", "relay_log"]
    assert traces_of(site, "Ada", "rabbitmq_send_record", side_tables) == []
    assert traces_of(site, "customer-42", "rabbitmq_send_record", side_tables) == ["rabbitmq_send_record_relay_log"]
    site.sql(*ERASURE["The audit"])

    assert traces_of(site, "customer-42", "rabbitmq_send_record", side_tables) == []
    assert [it["action"] for it in site.ask("audit")["entries"]] == ["discard", "replay"]
    assert site.column("SELECT content FROM rabbitmq_send_record") == ["Bob"]


@pytest.mark.parametrize(
    ("kind", "id_clash", "state_of_repeat"),
    [*((kind, "dead", ["dead"]) for kind in DATABASES), ("postgres", "drop", []), ("postgres", "process", ["ready"])],
)
def test_a_repeat_of_an_erased_message_is_an_id_clash(site: Site, id_clash: str, state_of_repeat: list[str]) -> None:
    site.migrate(inboxes=[{"queue": site.queue, "id_clash": id_clash}], relay={"enabled": False})
    [erase] = ERASURE["In the inbox"]

    def publish(message_id: str, key: str, name: str) -> None:
        properties = pika.BasicProperties(message_id=message_id, type=name, headers={"x-outbox-key": key, "to": name})
        site.rig.channel.basic_publish(site.rig.name, "", name.encode(), properties)

    def await_row(message_id: str) -> None:
        query = f"SELECT id FROM rabbitmq_receive_record WHERE message_id = '{message_id}'"
        site.rig.wait_for(f"the row of {message_id}", lambda: site.sql(query))

    def states() -> list[str]:
        rows = site.ask("inbox", "list", "--state", "any", "--ordering-key", "customer-42")["rows"]
        return [row["state"] for row in rows]

    with site.rig.running(*site.rig.relay, "run"):
        publish("processed", "customer-42", "Ada")
        publish("waiting", "customer-42", "Ada")
        await_row("waiting")
        site.sql("UPDATE rabbitmq_receive_record SET processed_at = CURRENT_TIMESTAMP WHERE message_id = 'processed'")
        site.sql("UPDATE rabbitmq_receive_record SET last_error = 'no address for Ada'")
        site.sql("INSERT INTO rabbitmq_receive_record_causes (queue, cause) VALUES ('billing', 'Ada is too long')")

        site.sql(erase)
        site.sql(*ERASURE["Dead letters"])
        site.sql(ERASURE["The audit"][0].replace("_send_", "_receive_"))
        assert traces_of(site, "Ada", "rabbitmq_receive_record", ["causes"]) == []
        publish("processed", "customer-42", "Ada")
        publish("other", "customer-43", "Bob")
        await_row("other")

    assert states() == ["processed", "skipped", *state_of_repeat]
    assert bool(traces_of(site, "Ada", "rabbitmq_receive_record", [])) == bool(state_of_repeat)
    site.sql(erase)
    assert traces_of(site, "Ada", "rabbitmq_receive_record", []) == []
    assert site.column("SELECT content FROM rabbitmq_receive_record WHERE processed_at IS NULL") == ["Bob"]


@pytest.mark.parametrize("kind", ["sqlite"])
def test_only_an_immediate_transaction_can_write_after_it_has_read(site: Site) -> None:
    pragmas, transaction = SQLITE["SQLite beside the relay"]
    begin, read, *writes = statements(transaction)
    site.sql("CREATE TABLE orders (id integer, status text);\nINSERT INTO orders VALUES (7, 'placed')")
    site.migrate()
    assert site.column("PRAGMA journal_mode") == ["delete"]
    site.sql(pragmas)

    site.sql(f"BEGIN;\n{read}")
    # With nothing to send, it still writes its lease.
    assert site.drain() == []
    with pytest.raises(sqlite3.OperationalError, match="database is locked") as failure:
        site.sql(writes[0])
    assert failure.value.sqlite_errorname == "SQLITE_BUSY_SNAPSHOT"
    site.sql("ROLLBACK")

    site.sql(f"{begin};\n{read}")
    site.rig.environment["OUTBOX_DATABASE__TIMEOUT"] = "1s"
    with site.rig.running(*site.rig.relay, "run") as (_, log):
        site.rig.wait_for("the relay to find the file locked", lambda: "locked" in log.read_text())
        for statement in writes:
            site.sql(statement)
        assert site.rig.receive(site.queue)[2] == b'{"id":7}'
    assert site.column(read) == ["paid"]
