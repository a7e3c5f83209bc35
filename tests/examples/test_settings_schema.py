"""The JSON Schema from `check --schema` takes the settings that the relay takes, and no misspelt ones."""

import json
import os
import re
import subprocess
import tomllib

import pytest
import yaml
from jsonschema import Draft7Validator

from rig import DEADLINE_SECONDS, EXAMPLES

ROOT = EXAMPLES.parent
INVALID_SETTINGS = 2

# In YAML, which can say all that TOML and JSON can.
GOOD = [
    "{}",
    "relay: { lease: 10s, poll_interval: 50ms, compensate_after: 1h 30m }",
    "relay: { lease: 1.5s, stall_timeout: 2 minutes, compensate_after: '0' }",
    "retention: { delivered: 7d, processed: null }",
    "relay: { max_message_bytes: 16MiB }",
    "relay: { max_message_bytes: 1.5 mb }",
    "relay: { max_message_bytes: 1048576 }",
    "relay: { max_message_bytes: '1048576' }",
    "relay: { on_confirm: DELETE }",
    "log: { level: Debug, format: JSON }",
    "log: { level: warning }",
    "routes: [{ exchange: '', unroutable: Discard, format: CloudEvents, source: shop }]",
    "routes: [{ exchange: orders, headers: { a: 1, b: [true] }, properties: { priority: 3 } }]",
    "inboxes: [{ queue: billing, id_clash: Drop, prefetch: 1 }]",
    "outboxes: [{ name: eu, url: 'postgres://db/shop', on_confirm: Mark }]",
    "http: { users: [{ name: support, token: secret, access: ACT }] }",
    "topology: { queues: [{ name: billing, type: Classic, max_length_bytes: 1GiB, message_ttl: 1d }] }",
    "topology: { exchanges: [{ name: orders, type: x-consistent-hash }] }",
    "sources: [{ table: events, done: delete, columns: { routing_key: topic, content: payload } }]",
]
BAD = [
    "[]",
    "relays: {}",
    "relay: { leese: 10s }",
    "relay: { Lease: 10s }",
    "routes: [{ exchange: orders, routingkey: a }]",
    "topology: { queues: [{ name: billing, bindings: [{ exchange: orders, key: a }] }] }",
    "http: { users: [{ name: support, token: secret, role: act }] }",
    "relay: fast",
    "routes: { exchange: orders }",
    "relay: { max_in_flight: many }",
    "relay: { max_in_flight: -1 }",
    "relay: { max_in_flight: 1.5 }",
    "relay: { enabled: maybe }",
    "relay: { lease: null }",
    "database: { url: [a, b] }",
    "routes: [{ exchange: orders, receivers: billing }]",
    "relay: { lease: 10 }",
    "relay: { lease: '10' }",
    "relay: { lease: soon }",
    "relay: { lease: -1s }",
    "retention: { delivered: 7 }",
    "relay: { max_message_bytes: large }",
    "relay: { max_message_bytes: -1 }",
    "relay: { on_confirm: keep }",
    "log: { level: trace }",
    "inboxes: [{ queue: billing, id_clash: dropped }]",
    "inboxes: [{ prefetch: 1 }]",
    "outboxes: [{ table: events }]",
    "routes: [{ routing_key: a }]",
    "sources: [{ table: events, columns: { content: payload } }]",
]
# Limits, units and what spans several keys are the relay's alone to judge.
BAD_TO_THE_RELAY_ALONE = [
    "relay: { lease: 1ms }",
    "relay: { lease: 10 fortnights }",
    "database: { url: 'oracle://db/shop' }",
    "inboxes: [{ queue: billing }, { queue: billing }]",
]


def check(*arguments, cwd=None):
    return subprocess.run(
        [os.environ["TEST_RELAY_BINARY"], "check", *arguments],
        env={name: value for name, value in os.environ.items() if not name.startswith(("OUTBOX_", "DATABASE_URL"))},
        cwd=cwd,
        capture_output=True,
        encoding="utf-8",
        timeout=DEADLINE_SECONDS,
    )


@pytest.fixture(scope="module")
def schema():
    result = check("--schema")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def faults(schema, settings):
    return [f"{error.json_path}: {error.message}" for error in Draft7Validator(schema).iter_errors(settings)]


def verdicts(schema, folder, text):
    """Whether the schema takes the text, and whether the relay does."""
    (folder / "relay.yaml").write_text(text)
    result = check("--config", "relay.yaml", cwd=folder)
    assert result.returncode in (0, INVALID_SETTINGS), result.stderr
    return {"schema": not faults(schema, yaml.safe_load(text)), "relay": result.returncode == 0}


def test_it_is_a_valid_schema(schema):
    assert schema["$schema"] == Draft7Validator.META_SCHEMA["$id"]
    Draft7Validator.check_schema(schema)


def test_each_default_fits_its_own_key(schema):
    keys = [key for section in schema["properties"].values() for key in section.get("properties", {}).values()]
    with_default = [key for key in keys if "default" in key]
    assert with_default
    assert [fault for key in with_default for fault in faults(key, key["default"])] == []


def test_the_settings_files_fit(schema):
    files = [*ROOT.glob("deploy/*.toml"), *EXAMPLES.glob("**/relay.toml")]
    assert {ROOT / "deploy/outbox-relay.toml", EXAMPLES / "relay.toml"} < set(files)
    found = {file: tomllib.loads(file.read_text()) for file in files}
    for file in [ROOT / "deploy/helm/values.yaml", *ROOT.glob("tests/deploy/values/*.yaml")]:
        found[file] = yaml.safe_load(file.read_text()).get("settings", {})
    assert [f"{file}: {fault}" for file, settings in found.items() for fault in faults(schema, settings)] == []


def test_the_settings_in_the_manual_fit(schema):
    pages = [ROOT / "README.md", EXAMPLES / "README.md", *ROOT.glob("docs/*.md")]
    blocks = [(page, it) for page in pages for it in re.findall(r"(?ms)^ *```toml\n(.*?)^ *```", page.read_text())]
    assert ROOT / "docs/settings.md" in dict(blocks)
    assert [f"{page}: {fault}" for page, block in blocks for fault in faults(schema, tomllib.loads(block))] == []


@pytest.mark.parametrize("text", GOOD)
def test_both_take(schema, tmp_path, text):
    assert verdicts(schema, tmp_path, text) == {"schema": True, "relay": True}


def test_both_take_sections_whose_keys_are_all_commented_out(schema, tmp_path):
    text = "".join(f"{section}:\n  # key: value\n" for section in schema["properties"])
    assert verdicts(schema, tmp_path, text) == {"schema": True, "relay": True}


@pytest.mark.parametrize("text", BAD)
def test_both_refuse(schema, tmp_path, text):
    assert verdicts(schema, tmp_path, text) == {"schema": False, "relay": False}


@pytest.mark.parametrize("text", BAD_TO_THE_RELAY_ALONE)
def test_check_finds_what_the_schema_cannot(schema, tmp_path, text):
    assert verdicts(schema, tmp_path, text) == {"schema": True, "relay": False}
