"""The relay, started as the Dockerfile and the systemd unit start it."""

import json
import re
import socket

from support import DEADLINE, DEPLOY, WRONG_USAGE, RelayCase

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
UNIT = (DEPLOY / "outbox-relay.service").read_text()


class Image(RelayCase):
    def setUp(self):
        super().setUp()
        self.variables = dict(re.findall(r"(?m)^ENV (OUTBOX_\w+)=(.*)$", DOCKERFILE))
        self.arguments = json.loads(re.search(r"(?m)^CMD (.*)$", DOCKERFILE)[1])

    def test_it_has_no_default_database(self):
        variables = self.variables | {"OUTBOX_BROKER__URL": self.absent_broker()}
        refusal = self.relay(self.arguments, variables, status=WRONG_USAGE)
        self.assertIn("no database is set", refusal.stderr)

    def test_it_listens_on_the_exposed_port_of_all_addresses(self):
        port = re.search(r"(?m)^EXPOSE (\d+)$", DOCKERFILE)[1]
        self.assertEqual(self.variables["OUTBOX_HTTP__LISTEN"], f"0.0.0.0:{port}")


class Unit(RelayCase):
    def setUp(self):
        super().setUp()
        command = re.search(r"(?m)^ExecStart=(.*)$", UNIT)[1].split()
        self.arguments = [word.replace("/etc/outbox-relay", str(DEPLOY)) for word in command[1:]]
        self.variables = dict(re.findall(r"(?m)^Environment=(\w+)=(.*)$", UNIT))
        self.variables["OUTBOX_BROKER__URL"] = self.absent_broker()

    def test_without_a_database_it_ends_for_good(self):
        status = int(re.search(r"(?m)^RestartPreventExitStatus=(\d+)$", UNIT)[1])
        refusal = self.relay(self.arguments, self.variables, status=status)
        self.assertIn("no database is set", refusal.stderr)

    def test_it_keeps_systemd_informed_while_the_broker_is_down(self):
        self.assertRegex(UNIT, r"(?m)^Type=notify$")
        self.assertRegex(UNIT, r"(?m)^WatchdogSec=[1-9]")
        systemd = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(str(self.folder / "notify"))
        systemd.settimeout(DEADLINE)
        self.variables["OUTBOX_DATABASE__URL"] = self.database_url
        self.relay(["migrate"], self.variables)
        self.variables["NOTIFY_SOCKET"] = systemd.getsockname()
        self.variables["WATCHDOG_USEC"] = "300000"
        self.start(self.arguments, self.variables, own_pid_in="WATCHDOG_PID")

        def heard():
            return systemd.recv(256).decode().strip()

        first = [heard() for _ in range(3)]
        self.assertEqual(first, ["READY=1", "WATCHDOG=1", "WATCHDOG=1"])
        self.process.terminate()
        self.assertEqual(self.process.wait(DEADLINE), 0)
        while (last := heard()) == "WATCHDOG=1":
            pass
        self.assertEqual(last, "STOPPING=1")
