"""What replicas share, and replicas that share it."""

import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness.server import Server

LEASE = 3  # seconds: what each test of a crash has to wait


class Stores:
    """A new prefix, and a new database if there is an engine for one."""

    def __init__(self, seaweed, postgres=None):
        self.prefix, self.database = seaweed.prefix(), postgres and postgres.database()
        self.variables = self.prefix.variables
        if postgres:
            self.variables |= self.database.variables | {"QUANTD_LEASE": f"{LEASE}s"}

    def objects(self):
        """As a folder would name them: without the claim that wrote them."""
        return sorted(re.sub(r"-[0-9a-f]{32}$", "", name) for name in self.prefix.names())

    def value(self, query):
        [only] = self.database.sql(query)
        return only


class Cluster(Stores, ExitStack):
    """Its replicas have a data folder each, and stop at the end of a `with`."""

    def __init__(self, folder, seaweed, postgres):
        Stores.__init__(self, seaweed, postgres)
        ExitStack.__init__(self)
        self.folder, self.replicas = folder, []
        self.callback(self.database.drop)

    def start(self, role, *flags, **keywords):
        usual = "--role", role, "--allow-host", "127.0.0.1", "--drain-time", "100ms"
        folder = Path(tempfile.mkdtemp(prefix=role, dir=self.folder))
        replica = Server(folder, *usual, *flags, stores=self, **keywords)
        self.callback(replica.stop)
        self.replicas.append(replica)
        return replica

    def events(self, name):
        return [event for replica in self.replicas for event in replica.events(name)]

    def spools(self):
        return [path for each in self.replicas for path in (each.data / "blobs").iterdir()]
