"""docker-compose.yml"""

import json

from support import ROOT, ROWS, RelayCase, output_of


class Compose(RelayCase):
    def test_each_relay_serves_its_rows_to_the_token(self):
        file = ["--file", ROOT / "docker-compose.yml", "--profile", "mysql"]
        config = output_of("docker-compose", *file, "config", "--format", "json")
        services = json.loads(config)["services"]
        for name in ["relay", "relay-mysql"]:
            servers = {
                "OUTBOX_DATABASE__URL": self.database_url,
                "OUTBOX_BROKER__URL": self.absent_broker(),
            }
            variables = services[name]["environment"]
            self.assertLessEqual(servers.keys(), variables.keys())
            self.start(services[name]["command"], variables | servers)
            self.until("rows are served", lambda: self.get(ROWS, "outbox").status == 200)
            self.assertEqual(self.get(ROWS).status, 401)
