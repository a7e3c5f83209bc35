"""A database, broker names and relay of a test's own, on servers that others may be using."""

import contextlib
import json
import os
import re
import subprocess
import time
import tomllib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pika
import psycopg
import pymysql
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from pymysql.cursors import DictCursor

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
DEADLINE_SECONDS = 60


def connect_to_mysql(url):
    parts = urlsplit(url)
    return pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username),
        password=unquote(parts.password or ""),
        database=parts.path.lstrip("/"),
        autocommit=True,
        cursorclass=DictCursor,
    )


class Rig(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.name = f"examples_{uuid.uuid4().hex}"
        self.processes = []

    def connect(self):
        server_url, amqp_url = os.environ["TEST_POSTGRES_URL"], os.environ["TEST_AMQP_URL"]
        server = self.enter_context(psycopg.connect(server_url, autocommit=True))
        server.execute(f"CREATE DATABASE {self.name} TEMPLATE template0 ENCODING 'UTF8'")
        # This takes the inbox's routines along.
        self.callback(server.execute, f"DROP DATABASE {self.name} WITH (FORCE)")
        url = urlsplit(server_url)._replace(path=self.name)
        self.database = self.enter_context(psycopg.connect(url.geturl(), autocommit=True, row_factory=dict_row))

        self.broker_parameters = pika.URLParameters(amqp_url)
        # Nothing would answer heartbeats while a test waits for a program.
        self.broker_parameters.heartbeat = 0
        self.broker = self.enter_context(pika.BlockingConnection(self.broker_parameters))
        self.channel = self.broker.channel()
        self.channel.confirm_delivery()

        login, _, address = url.netloc.rpartition("@")
        user, _, password = login.partition(":")
        settings = ("OUTBOX_", "DJANGO_", "CELERY_", "OTEL_")
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(settings)},
            "LC_ALL": "C.UTF-8",
            "DATABASE_URL": url.geturl(),
            "JDBC_URL": f"jdbc:postgresql://{address}/{self.name}?user={user}&password={password}",
            "PDO_DSN": "pgsql:" + ";".join(f"{key}={value}" for key, value in conninfo_to_dict(url.geturl()).items()),
            "AMQP_URL": amqp_url,
            "OUTBOX_DATABASE__URL": url.geturl(),
            "OUTBOX_BROKER__URL": amqp_url,
            "OUTBOX_HTTP__LISTEN": "127.0.0.1:0",
        }

    def add_mysql(self):
        """Makes a database on the MySQL server too, and gives its URL. Its tables and routines end with it."""
        server_url = os.environ["TEST_MYSQL_URL"]
        server = self.enter_context(connect_to_mysql(server_url)).cursor()
        server.execute(f"CREATE DATABASE {self.name}")
        self.callback(server.execute, f"DROP DATABASE {self.name}")
        url = urlsplit(server_url)._replace(path=self.name).geturl()
        self.environment["MYSQL_URL"] = url
        return url

    def prepare_relay(self, settings):
        """Makes the tables and the topology, and gives the start of a command for the relay."""
        path = self.folder / "relay.json"
        path.write_text(json.dumps(settings))
        self.callback(self.delete_topology, settings["topology"])
        relay = self.relay = [os.environ["TEST_RELAY_BINARY"], "--config", path]
        self.succeed(*relay, "migrate")
        if any("receivers" in route for route in settings.get("routes", [])):
            [lease] = self.rows("SELECT outbox_id FROM rabbitmq_send_record_lease")
            self.receipt_queue = f"outbox-relay.receipts.{lease['outbox_id']}"
            self.callback(lambda: self.broker.channel().queue_delete(self.receipt_queue))
        self.succeed(*relay, "topology", "apply")
        return relay

    def start_relay(self, settings):
        self.enter_context(self.running(*self.prepare_relay(settings), "run"))

    def delete_topology(self, topology):
        # A failed test may have lost the other channel.
        channel = self.broker.channel()
        for queue in topology["queues"]:
            channel.queue_delete(queue["name"])
            channel.queue_delete(queue["name"] + ".dlq")
            channel.exchange_delete(queue["name"] + ".dlx")
        for exchange in topology.get("exchanges", []):
            channel.exchange_delete(exchange["name"])

    def run(self, *command, cwd=EXAMPLES):
        return subprocess.run(
            command,
            env=self.environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=DEADLINE_SECONDS,
        )

    def succeed(self, *command):
        result = self.run(*command)
        assert result.returncode == 0, result.stdout

    @contextlib.contextmanager
    def running(self, *command):
        """Keeps a program running for the block. It gives the process and the path of its log."""
        log = self.folder / f"{uuid.uuid4().hex}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, env=self.environment, cwd=EXAMPLES, stdout=output, stderr=output)
        self.processes.append((process, log))
        try:
            yield process, log
        finally:
            process.kill()
            process.wait()
            self.processes.remove((process, log))

    def wait_for(self, what, probe):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not (result := probe()):
            logs = "\n".join(log.read_text() for _, log in self.processes)
            assert not any(process.poll() for process, _ in self.processes), f"a program ended:\n{logs}"
            assert time.monotonic() < deadline, f"timed out waiting for {what}:\n{logs}"
            time.sleep(0.02)
        return result

    def rows(self, query, *parameters):
        return self.database.execute(query, parameters).fetchall()

    def send(self, exchange, routing_key, ordering_key, content, message_id=None):
        self.database.execute(
            "INSERT INTO rabbitmq_send_record (exchange, routing_key, ordering_key, content, message_id)"
            " VALUES (%s, %s, %s, %s, %s)",
            [exchange, routing_key, ordering_key, content, message_id],
        )

    def insert(self, **columns):
        """Adds a row to the outbox, by default with a message id of its own, and gives it."""
        columns = {"message_id": uuid.uuid4().hex, **columns}
        values = [json.dumps(value) if isinstance(value, dict) else value for value in columns.values()]
        names, places = ", ".join(columns), ", ".join(["%s"] * len(columns))
        [row] = self.rows(f"INSERT INTO rabbitmq_send_record ({names}) VALUES ({places}) RETURNING *", *values)
        return row

    def receive(self, queue):
        def get():
            message = self.channel.basic_get(queue, auto_ack=True)
            return message if message[0] else None

        return self.wait_for(f"a message in {queue}", get)

    def receipt(self, row_id: int) -> dict[str, Any]:
        """What `show` says of the row's only receiver."""
        result = self.run(*self.relay, "show", str(row_id), "--json")
        assert result.returncode == 0, result.stdout
        # The line that names the database comes first.
        [receipt] = json.loads(result.stdout.splitlines()[-1])["receipts"]
        return receipt

    def await_delivery(self) -> None:
        unsent = "SELECT id FROM rabbitmq_send_record WHERE ack = 0"
        self.wait_for("the confirms", lambda: not self.rows(unsent))

    def await_receipt(self, row_id: int) -> dict[str, Any]:
        self.await_delivery()
        self.wait_for(f"the receipt for row {row_id}", lambda: self.receipt(row_id)["state"] == "received")
        return self.receipt(row_id)

    def count_messages(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count


@contextlib.contextmanager
def open_rig(folder):
    with Rig(folder) as rig:
        rig.connect()
        yield rig


@contextlib.contextmanager
def open_shop(folder: Path, receipts: bool = False, inbox: str | None = None) -> Iterator[Rig]:
    """A rig with the examples' schema and settings, and a prefix on each of the broker's names.

    `inbox` is "postgres" or "mysql", for an inbox in that database.
    """
    with open_rig(folder) as rig:
        rig.exchange, rig.queue = f"{rig.name}.orders", f"{rig.name}.billing"
        text = (EXAMPLES / "relay.toml").read_text()
        if receipts:
            text = text.replace("#receivers", "receivers")
        if inbox:
            text = text.replace("#[[inboxes]]\n#queue", "[[inboxes]]\nqueue")
            text = text.replace("\ndelivery_limit", "\n#delivery_limit")
        if inbox == "mysql":
            url = rig.add_mysql()
            text = re.sub(r"#url = .*", f'url = "{url}"', text)
            with connect_to_mysql(url) as mysql:
                mysql.cursor().execute((EXAMPLES / "schema-mysql.sql").read_text())
        settings = tomllib.loads(text.replace('"orders"', f'"{rig.exchange}"').replace('"billing"', f'"{rig.queue}"'))
        # The sweep is what notices a flag that was reset by hand.
        rig.start_relay({**settings, "relay": {"sweep_interval": "200ms", "receipt_timeout": "1s"}})
        rig.database.execute((EXAMPLES / "schema.sql").read_text())
        # The examples name their exchange literally, and run unchanged.
        rig.database.execute(f"""
            CREATE FUNCTION prefix_exchange() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN NEW.exchange = '{rig.name}.' || NEW.exchange; RETURN NEW; END $$;
            CREATE TRIGGER prefix_exchange BEFORE INSERT ON rabbitmq_send_record
                FOR EACH ROW EXECUTE FUNCTION prefix_exchange();
        """)
        yield rig
