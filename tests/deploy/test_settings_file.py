"""deploy/outbox-relay.toml"""

import json
import re
import tomllib
from collections import defaultdict

from support import DEPLOY, LOAD_ONLY, WRONG_USAGE, RelayCase

SHIPPED = DEPLOY / "outbox-relay.toml"
WITH_EXAMPLES = re.sub(r"(?m)^#(?=\S)", "", SHIPPED.read_text())
# Their keys are the user's own.
FREE_FORM = {"headers", "headers_from", "properties", "arguments", "columns"}


def tables(value, path=()):
    if isinstance(value, list):
        for entry in value:
            yield from tables(entry, path)
    elif isinstance(value, dict):
        yield path, value
        for key in value.keys() - FREE_FORM:
            yield from tables(value[key], (*path, key))


class SettingsFile(RelayCase):
    def test_it_loads_as_shipped(self):
        self.relay([*LOAD_ONLY, "--config", SHIPPED])

    def test_it_loads_with_every_example(self):
        for name in re.findall(r'"/etc/outbox-relay/(.+)"', WITH_EXAMPLES):
            self.write(name, f"secret-of-{name}")
        text = WITH_EXAMPLES.replace("/etc/outbox-relay", str(self.folder))
        # The certificate files are refused beside an unencrypted URL.
        path = self.write("all.toml", text.replace('"amqp://', '"amqps://'))
        sql = self.relay([*LOAD_ONLY, "--config", path]).stdout
        self.assertIn("rabbitmq_receive_record", sql)

    def test_it_has_every_key_that_the_relay_knows(self):
        settings = tomllib.loads(WITH_EXAMPLES)
        shown, known = defaultdict(set), {}
        for path, table in list(tables(settings)):
            shown[path] |= table.keys()
            # The refusal of an unknown key lists the known ones.
            table["unheard_of"] = 1
            file = self.write("probe.json", json.dumps(settings))
            del table["unheard_of"]
            error = self.relay([*LOAD_ONLY, "--config", file], status=WRONG_USAGE)
            expected = error.stderr.partition("expected")[2]
            known[path] = set(re.findall(r"`(\w+)`", expected))
        for path, keys in known.items():
            self.assertEqual(keys, shown[path], path)
