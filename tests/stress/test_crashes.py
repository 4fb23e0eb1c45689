import os
import random
import signal
import threading
import time
import uuid
from contextlib import suppress

import httpx

from harness.files import npy, weights
from harness.server import listed, ok, settles, until
from support import seeded
from support.forward import ids_for, send

MODEL, IDS = seeded.folder("Llama", width=64, num_hidden_layers=3), ids_for(1000)
ON_TEXT = {"scheme": "q4_0", "format": "gguf", "tokens": 256, "context": 64}


def test_no_accepted_job_or_batch_is_lost_to_kill_9(start):
    server, accepted, served, batches = start(), {}, [], {}
    samples = server.job(weights(64, 1024), "/calibrations", axis=-1)["id"]
    growing = server.send(b"", "/calibrations").headers["Location"]
    bodies = [npy(weights(rows, 1024)) for rows in (1, 64, 1100)]
    kinds = [lambda to, body=body, **options: to.send(body, **options) for body in bodies]
    kinds += [
        lambda to, **options: to.send(bodies[1], scheme="q4_k", importance=samples, **options),
        lambda to, **options: send(to, MODEL, IDS, **ON_TEXT, **options),
    ]
    expected = [ok(kind(server, response="blob")).content for kind in kinds]

    def add_batch(server, key):
        batches[key] = False
        ok(server.post(growing, content=bodies[0], headers={"Idempotency-Key": key}))
        batches[key] = True

    def load(server):
        with suppress(httpx.TransportError):
            while True:
                index = random.randrange(len(kinds))
                accepted[id := ok(kinds[index](server, async_=True)).json()["id"]] = index
                if (early := server.get(f"/jobs/{id}/result")).status_code != 409:
                    served.append(early.content == expected[index])
                add_batch(server, uuid.uuid4().hex)

    for _ in range(kills := int(os.environ.get("KILLS", 15))):
        clients = [threading.Thread(target=load, args=[server]) for _ in range(3)]
        for client in clients:
            client.start()
        until(lambda: accepted)
        time.sleep(random.uniform(0, 0.15))
        server.process.kill()
        for client in clients:
            client.join()
        server.stop(signal.SIGKILL)
        server = start("--max-attempts", kills + 1)
    assert accepted and all(served)
    for id, index in accepted.items():
        assert server.result(server.finished({"id": id})) == expected[index]
    for key in [key for key, answered in batches.items() if not answered]:
        add_batch(server, key)
    assert server.get(growing).json()["batches"] == len(batches)
    until(lambda: not listed(server, "queued") + listed(server, "running"))
    # A job's input is removed after its row says that it has ended.
    settles(lambda: [name for name in server.stored_files() if not name.endswith(".result")], [])
    for name in server.stored_files():
        assert server.get(f"/jobs/{name[:32]}/result").content in expected
    on_text = sum(index == len(kinds) - 1 for index in accepted.values())
    print(f"\n{kills} kills: {len(accepted)} jobs, {on_text} with text; {len(batches)} batches")
