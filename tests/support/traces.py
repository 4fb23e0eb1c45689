"""Where a server still holds a secret."""

from contextlib import suppress


def traces(server, secret):
    """The names of its files that have it, and "rows" if a cluster's database does."""
    found = []
    for path in server.data.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            found += [path.name] * (secret.encode() in path.read_bytes())
    if server.stores and server.stores.database:
        dump = server.stores.database.run("pg_dump").stdout
        assert "quantd.jobs" in dump
        found += ["rows"] * (secret in dump or secret.encode().hex() in dump)
    return found
