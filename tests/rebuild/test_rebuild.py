"""The relay keeps its promises beside pt-online-schema-change."""

import re
from pathlib import Path

import pytest
from workshop import PENDING, TABLE, Row

PAGE = Path(__file__).resolve().parents[2] / "docs/adopting.md"
[RECIPE] = re.findall(r"### With pt-online-schema-change\n.*?```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
REBUILD = f'pt-online-schema-change --execute --alter ENGINE=InnoDB "$DSN,t={TABLE}"'
COPY = f"_{TABLE}_new"


def make_old_table(shop):
    """Gives the contents of the rows that adoption must mark dead."""
    shop.sql(f"""
        CREATE TABLE {TABLE} (
            id bigint AUTO_INCREMENT PRIMARY KEY, content longtext,
            exchange varchar(255), queue varchar(255), routing_key varchar(255),
            ack tinyint DEFAULT 0, return_message tinyint DEFAULT 1,
            update_time datetime DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
            create_time datetime DEFAULT CURRENT_TIMESTAMP
        )
    """)
    # Delivered, unsent and returned rows, on both sides of the seven days.
    kinds = [(ack, routed, days) for ack, routed in [(1, 1), (0, 1), (1, 0)] for days in [6, 8]]
    stale = set()
    shop.sql("BEGIN")
    for number, (ack, routed, days) in enumerate(kinds * 200, start=1):
        content = f"old-{number}"
        shop.sql(
            f"INSERT INTO {TABLE} (id, content, routing_key, ack, return_message, create_time)"
            " VALUES (%s, %s, %s, %s, %s, NOW() - INTERVAL %s DAY)",
            *(number, content, shop.name, ack, routed, days),
        )
        if ack and routed:
            continue
        if days > 7:
            stale.add(content)
        else:
            shop.expected[content] = Row(number, None)
    shop.sql("COMMIT")
    # The tool copies a table in one chunk if the statistics call it small.
    shop.sql(f"ANALYZE TABLE {TABLE}")
    return stale


def reach_middle_of_copy(shop):
    shop.reach("copy")
    assert 0 < shop.count("content LIKE 'old-%'", COPY) < shop.count("content LIKE 'old-%'")


def relay_adopted_table(shop, stale):
    shop.has_keys = True
    shop.start_relay()
    shop.await_delivery(shop.await_inserts())
    shop.check_promises()
    assert {content for (content,) in shop.sql(f"SELECT content FROM {TABLE} WHERE dead_at IS NOT NULL")} == stale
    assert shop.findings() == ["dead_rows"]


def test_the_recipe_adopts_a_table_in_use(shop):
    stale = make_old_table(shop)
    shop.start_application()
    shop.start_tool(RECIPE)
    reach_middle_of_copy(shop)
    shop.await_inserts()
    shop.reach("swap")
    shop.await_inserts()
    shop.finish_tool()

    assert f"Adopted {TABLE}" in shop.output()
    assert shop.migrate() == "unchanged"
    relay_adopted_table(shop, stale)


def test_migrate_refuses_a_table_that_is_being_rebuilt(shop):
    stale = make_old_table(shop)
    shop.start_application()
    shop.start_tool(REBUILD)
    reach_middle_of_copy(shop)
    refusal = shop.command("migrate")
    assert refusal.returncode != 0
    assert "is being rebuilt" in refusal.stderr
    shop.await_inserts()
    shop.finish_tool()

    assert shop.migrate() == "adopted"
    relay_adopted_table(shop, stale)


def adopt_for_rebuild(shop):
    make_old_table(shop)
    shop.sql(f"DELETE FROM {TABLE} WHERE {PENDING} AND create_time < NOW() - INTERVAL 7 DAY")
    assert shop.migrate() == "adopted"
    shop.sql(f"ANALYZE TABLE {TABLE}")
    shop.has_keys = True


def insert_backlog(shop, key):
    """Most of it has one key, and so drains no faster than a message for each confirm."""
    return shop.insert([key, key, key, None] * 500)


def add_full_queue(shop):
    """Gives an exchange whose messages are nacked, and so repeat in the test's queue, until its namesake is deleted."""
    name = f"{shop.name}.full"
    shop.channel.exchange_declare(name, "fanout")
    shop.callback(shop.channel.exchange_delete, name)
    shop.channel.queue_declare(name, durable=True, arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    shop.callback(shop.channel.queue_delete, name)
    for queue in [name, shop.name]:
        shop.channel.queue_bind(queue, name)
    return name


@pytest.mark.parametrize("on_confirm", ["mark", "delete"])
def test_relaying_goes_on_through_a_rebuild(shop, on_confirm):
    adopt_for_rebuild(shop)
    full = add_full_queue(shop)
    shop.start_relay(on_confirm)
    shop.start_application()
    [nacked] = shop.insert(["waiting"], exchange=full)
    held = shop.insert(["waiting"] * 20)
    shop.wait_for("parked rows", lambda: nacked in shop.arrivals and shop.count("parked_key IS NOT NULL") >= len(held))

    shop.start_tool(REBUILD)
    shop.reach("triggers")
    insert_backlog(shop, "during the copy")
    shop.reach("copy")
    assert shop.count(f"ordering_key = 'during the copy' AND {PENDING}") > 0
    assert shop.count(table=COPY) < shop.count()
    shop.await_delivery(shop.await_inserts())
    shop.reach("swap")
    shop.await_delivery(shop.await_inserts())
    backlog = insert_backlog(shop, "during the swap")
    shop.wait_for("the backlog to move", lambda: backlog[0] in shop.arrivals)
    shop.finish_tool()
    assert shop.count(f"ordering_key = 'during the swap' AND {PENDING}") > 0

    shop.await_delivery(shop.await_inserts())
    assert shop.arrivals.keys().isdisjoint(held)
    copies = len(shop.arrivals[nacked])
    shop.wait_for("a repeat from the new table", lambda: len(shop.arrivals[nacked]) > copies)
    shop.channel.queue_delete(full)
    shop.check_promises()

    assert [content for content, ids in shop.arrivals.items() if len(ids) > 1] == [nacked]
    assert len({row.id for row in shop.expected.values()}) == len(shop.expected)
    assert shop.count("dead_at IS NOT NULL") == 0
    # The rows that were delivered before the adoption stay in both modes.
    assert shop.count() == 400 + (len(shop.expected) if on_confirm == "mark" else 0)
    assert shop.findings() == []
    assert shop.migrate() == "unchanged"


def test_a_rebuild_without_a_relay_keeps_every_row(shop):
    """The same load, to compare the application's deadlocks with."""
    adopt_for_rebuild(shop)
    shop.start_application()
    shop.start_tool(REBUILD)
    shop.reach("triggers")
    insert_backlog(shop, "during the copy")
    for gate in ["copy", "swap"]:
        shop.reach(gate)
        shop.await_inserts()
    insert_backlog(shop, "during the swap")
    shop.finish_tool()
    shop.await_inserts()
    shop.stop_application()
    assert {content for (content,) in shop.sql(f"SELECT content FROM {TABLE} WHERE {PENDING}")} == shop.expected.keys()


def test_row_ids_that_the_swap_reissues_get_new_message_ids(shop):
    adopt_for_rebuild(shop)
    shop.start_relay("delete")
    shop.start_tool(REBUILD)
    shop.reach("triggers")
    # The copy has taken its counter by now, and will never see these rows.
    first = shop.insert(["key", None] * 5)
    shop.await_delivery(first)
    shop.finish_tool()

    second = shop.insert(["key", None] * 5)
    assert {shop.expected[it].id for it in first} & {shop.expected[it].id for it in second}
    shop.check_promises()
    assert shop.findings() == []
