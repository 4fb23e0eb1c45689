import os
import random
import signal
import threading
import time
from contextlib import suppress

import httpx

from support.files import npy, weights
from support.server import listed, settles, submit, until


def test_no_accepted_job_is_lost_to_kill_9(start):
    bodies = [npy(weights(rows, 1024)) for rows in (1, 64, 1100)]
    server, accepted, served = start(), {}, []
    expected = [server.blob(body) for body in bodies]

    def load(server):
        with suppress(httpx.TransportError):
            while True:
                index = random.randrange(len(bodies))
                accepted[id := submit(server, bodies[index])["id"]] = index
                if (early := server.get(f"/jobs/{id}/result")).status_code != 409:
                    served.append(early.content == expected[index])

    for _ in range(kills := int(os.environ.get("KILLS", 15))):
        clients = [threading.Thread(target=load, args=[server]) for _ in range(3)]
        for client in clients:
            client.start()
        time.sleep(random.uniform(0, 0.15))
        server.process.kill()
        for client in clients:
            client.join()
        server.stop(signal.SIGKILL)
        server = start("--max-attempts", kills + 1, verify=False)
    assert accepted and all(served)
    for id, index in accepted.items():
        assert server.result(server.finished({"id": id})) == expected[index]
    until(lambda: not listed(server, "queued") + listed(server, "running"))
    # A job's input is removed after its row says that it has ended.
    settles(lambda: [name for name in server.stored_files() if not name.endswith(".result")], [])
    for name in server.stored_files():
        assert server.get(f"/jobs/{name[:32]}/result").content in expected
    print(f"\n{kills} kills, {len(accepted)} accepted jobs")
