"""An importance matrix in llama-imatrix's older format."""

import struct


def dat(**vectors):
    entries = [
        struct.pack("<i", len(name)) + name.encode() + struct.pack("<ii", 1, x.size) + x.tobytes()
        for name, x in vectors.items()
    ]
    return struct.pack("<i", len(entries)) + b"".join(entries)
