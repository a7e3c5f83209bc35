"""The commands of "After a disaster" do what the guide says, run as they are printed."""

import contextlib
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import pytest

from rig import EXAMPLES, Rig, open_rig

PAGE = (EXAMPLES.parent / "docs/disaster.md").read_text()
BLOCK = re.compile(r"^```sh\n(.*?)^```", re.DOTALL | re.MULTILINE)
BLOCKS = {section.partition("\n")[0]: BLOCK.findall(section) for section in PAGE.split("\n## ")}
SENDER_TABLES = [f"rabbitmq_send_record{it}" for it in ("", "_lease", "_receipts", "_replays", "_resends")]


class Shop:
    """The exchange `orders` leads to the queues `billing` and `shipping`, and `parcels` to the second only.

    A message's id and body are both its name.
    """

    def __init__(self, rig: Rig, receipts: bool, inbox: bool) -> None:
        self.rig = rig
        self.orders, self.parcels, self.billing, self.shipping = (
            f"{rig.name}.{name}" for name in ("orders", "parcels", "billing", "shipping")
        )
        self.topology = {
            "exchanges": [{"name": name, "type": "fanout"} for name in (self.orders, self.parcels)],
            "queues": [
                {"name": self.billing, "bindings": [{"exchange": self.orders}]},
                {"name": self.shipping, "bindings": [{"exchange": self.orders}, {"exchange": self.parcels}]},
            ],
        }
        rig.prepare_relay(
            {
                "topology": self.topology,
                "relay": {"receipt_timeout": "1s", "lease": "2s"},
                "routes": [{"exchange": self.orders, "receivers": [self.billing]}] if receipts else [],
                "inboxes": [{"queue": self.billing}] if inbox else [],
            }
        )

    @contextlib.contextmanager
    def relaying(self, inbox: bool = True) -> Iterator[None]:
        settings = json.loads(self.rig.relay[-1].read_text())
        path = self.rig.folder / "running.json"
        path.write_text(json.dumps(settings if inbox else {**settings, "inboxes": []}))
        with self.rig.running(*self.rig.relay[:-1], path, "run"):
            yield

    def follow(self, heading: str, block: int = 0) -> list[str]:
        """Runs one of the section's blocks, and gives what each command printed. Only the broker's names change."""
        outputs = []
        for line in BLOCKS[heading][block].splitlines():
            program, *words = shlex.split(line)
            assert program == "outbox-relay"
            names = {"orders": self.orders, "billing": self.billing}
            result = self.rig.run(*self.rig.relay, *(names.get(word, word) for word in words))
            assert result.returncode == 0, f"{line}\n{result.stdout}"
            outputs.append(result.stdout)
        return outputs

    def insert(self, name: str, exchange: str | None = None) -> int:
        row = {"exchange": exchange or self.orders, "routing_key": f"order.{name}", "ordering_key": "acme"}
        return self.rig.insert(**row, message_id=name, content=name)["id"]

    def deliver(self, *names: str, exchange: str | None = None) -> list[int]:
        ids = [self.insert(name, exchange) for name in names]
        self.rig.await_delivery()
        return ids

    def backdate(self, **minutes: int) -> None:
        for name, age in minutes.items():
            self.rig.database.execute(
                "UPDATE rabbitmq_send_record SET update_time = now() - %s * interval '1 minute' WHERE message_id = %s",
                [age, name],
            )

    def purge(self) -> None:
        for queue in (self.billing, self.shipping):
            self.rig.channel.queue_purge(queue)

    def replays(self) -> list[tuple[str, int, int]]:
        """The state of each, its rows, and those that it has sent."""
        answer = json.loads(self.rig.run(*self.rig.relay, "replays", "--json").stdout.splitlines()[-1])
        return [(it["state"], it["rows"], it["sent"]) for it in answer["replays"]]

    def await_replay(self, rows: int) -> None:
        self.rig.wait_for("the replay to end", lambda: self.replays()[0][0] != "running")
        assert self.replays() == [("done", rows, rows)]
        self.rig.await_delivery()

    def take(self, queue: str) -> list[str]:
        """Empties the queue. A message that the test sends marks its end."""
        self.rig.channel.basic_publish("", queue, b"the end", mandatory=True)
        return list(iter(lambda: self.rig.receive(queue)[2].decode(), "the end"))

    def stored(self) -> list[str]:
        return [row["content"] for row in self.rig.rows("SELECT content FROM rabbitmq_receive_record ORDER BY id")]


@pytest.fixture
def rig(tmp_path: Path) -> Iterator[Rig]:
    with open_rig(tmp_path) as rig:
        yield rig


def test_the_guide_has_no_block_that_is_not_run_here() -> None:
    assert {heading: len(blocks) for heading, blocks in BLOCKS.items() if blocks} == {
        "A lost queue": 2,
        "A wiped broker": 2,
        "The sender's database": 2,
        "The receiver's database": 1,
        "Following a replay": 1,
        "Keeping the order": 2,
    }


def test_a_lost_queue_with_receipts_is_repaired(rig: Rig) -> None:
    shop = Shop(rig, receipts=True, inbox=True)
    with shop.relaying(inbox=False):
        rows = shop.deliver("first", "second")
    rig.channel.queue_delete(shop.billing)
    [listed] = shop.follow("A lost queue")
    assert "order.first" in listed
    assert "order.second" in listed

    with shop.relaying():
        for row in rows:
            rig.await_receipt(row)

    [listed] = shop.follow("A lost queue")
    assert "order." not in listed
    assert shop.stored() == ["first", "second"]
    assert shop.take(shop.shipping) == ["first", "second"]


def test_a_lost_queue_without_receipts_gets_the_span_and_no_other_queue_does(rig: Rig) -> None:
    shop = Shop(rig, receipts=False, inbox=False)
    with shop.relaying():
        shop.deliver("before", "first", "second", "after")
        shop.deliver("parcel", exchange=shop.parcels)
        shop.backdate(before=35, first=25, second=15, after=5, parcel=20)
        shop.purge()

        shop.follow("A lost queue", 1)
        shop.await_replay(rows=2)

    assert shop.take(shop.billing) == ["first", "second"]
    assert shop.take(shop.shipping) == []


def test_a_wiped_broker_with_receipts_is_repaired(rig: Rig) -> None:
    shop = Shop(rig, receipts=True, inbox=True)
    with shop.relaying(inbox=False):
        rows = shop.deliver("first", "second")
    rig.delete_topology(shop.topology)
    rig.channel.queue_delete(rig.receipt_queue)

    _, status = shop.follow("A wiped broker")
    assert re.search(rf"(?m)^(?=.*{re.escape(shop.billing)}).*\b2\b", status), status
    assert rig.count_messages(shop.billing) == 0
    with shop.relaying():
        for row in [*rows, shop.insert("later")]:
            rig.await_receipt(row)

    assert shop.stored() == ["first", "second", "later"]
    assert shop.take(shop.shipping) == ["later"]


def test_a_wiped_broker_without_receipts_gets_the_span_in_each_bound_queue(rig: Rig) -> None:
    shop = Shop(rig, receipts=False, inbox=False)
    with shop.relaying():
        shop.deliver("before", "first", "second")
        shop.deliver("parcel", exchange=shop.parcels)
    shop.backdate(before=35, first=25)
    rig.delete_topology(shop.topology)

    shop.follow("A wiped broker", 1)
    with shop.relaying():
        shop.await_replay(rows=3)

    assert shop.take(shop.billing) == ["first", "second"]
    assert shop.take(shop.shipping) == ["first", "second", "parcel"]


@pytest.mark.parametrize("receipts", [True, False], ids=["with receipts", "without"])
def test_a_restored_sender_repeats_what_it_has_forgotten_to_no_effect(rig: Rig, receipts: bool) -> None:
    shop = Shop(rig, receipts, inbox=True)
    with shop.relaying(inbox=False):
        rows = shop.deliver("awaited")
    rows.append(shop.insert("unsent"))
    for table in SENDER_TABLES:
        rig.database.execute(f"CREATE TABLE backup_{table} AS TABLE {table}")
    with shop.relaying():
        [last] = shop.deliver("vanished")
        rig.wait_for("the inbox", lambda: "vanished" in shop.stored())
        if receipts:
            rig.await_receipt(last)
    for table in SENDER_TABLES:
        rig.database.execute(f"TRUNCATE {table}; INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE backup_{table}")
    shop.take(shop.shipping)

    _, _, listed = shop.follow("The sender's database")
    assert re.findall(r"order\.(\w+)", listed) == ["unsent"]
    rig.succeed(*rig.relay, "run", "--drain")
    assert shop.take(shop.shipping) == []
    with shop.relaying():
        shop.follow("The sender's database", 1)
        rows += shop.deliver("later")
        rig.wait_for("the inbox", lambda: "later" in shop.stored())
        for row in rows if receipts else []:
            rig.await_receipt(row)

    assert shop.stored() == ["awaited", "unsent", "vanished", "later"]
    assert shop.take(shop.shipping) == ["unsent", "later"]


@pytest.mark.parametrize("receipts", [True, False], ids=["with receipts", "without"])
def test_a_restored_receiver_stores_what_it_lacks(rig: Rig, receipts: bool) -> None:
    shop = Shop(rig, receipts, inbox=True)
    with shop.relaying():
        rows = shop.deliver("pruned", "kept", "first", "second")
        rig.wait_for("the inbox", lambda: "second" in shop.stored())
        for row in rows if receipts else []:
            rig.await_receipt(row)
    rig.database.execute("UPDATE rabbitmq_send_record SET update_time = '2026-03-02 09:01Z'")
    rig.database.execute("UPDATE rabbitmq_send_record SET update_time = '2026-03-02 08:59Z' WHERE content = 'pruned'")
    rig.database.execute("DELETE FROM rabbitmq_receive_record WHERE content <> 'kept'")
    shop.purge()

    with shop.relaying():
        shop.follow("The receiver's database")
        shop.await_replay(rows=3)
        rig.wait_for("the inbox", lambda: "second" in shop.stored())

    assert shop.stored() == ["kept", "first", "second"]
    assert shop.take(shop.shipping) == []


def test_a_stopped_replay_sends_no_more(rig: Rig) -> None:
    shop = Shop(rig, receipts=False, inbox=False)
    with shop.relaying():
        shop.deliver("first", "second")
    shop.backdate(first=25, second=15)
    shop.purge()
    shop.follow("A lost queue", 1)

    listed, _ = shop.follow("Following a replay")
    # A drain finishes the replays that are running.
    rig.succeed(*rig.relay, "run", "--drain")

    assert "running" in listed
    assert shop.replays() == [("stopped", 2, 0)]
    assert shop.take(shop.billing) == []


def test_a_replay_in_a_pause_goes_ahead_of_the_keys_later_rows(rig: Rig) -> None:
    shop = Shop(rig, receipts=False, inbox=False)
    with shop.relaying():
        shop.deliver("before", "lost", "newer")
        shop.backdate(before=35, lost=25)

        shop.follow("Keeping the order")
        shop.insert("newest")
        shop.purge()
        shop.follow("Keeping the order", 1)
        rig.await_delivery()

    assert shop.take(shop.billing) == ["lost", "newer", "newest"]
