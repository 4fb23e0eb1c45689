"""A web server on a free loopback port, for references to lead to. It can be told to misbehave."""

import hashlib
import json
import subprocess
import threading
from collections import namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

Seen = namedtuple("Seen", "method path query headers")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):  # quantd hangs up on what it refuses
            super().handle()

    def answer(self):
        url, remote = urlsplit(self.path), self.server
        self.query, path = url.query, unquote(url.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        remote.seen.append(Seen(self.command, path, url.query, self.headers))
        found = remote.paths.get(path, remote.otherwise)
        if isinstance(found, list):
            found = found.pop(0) if len(found) > 1 else found[0]
        (serve(found) if isinstance(found, bytes) else found)(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def reply(self, code, body=b"", headers=None):
        self.send_response(code)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Remote(ThreadingHTTPServer):
    """`paths` holds bytes, a function of the request, or a list of those to give in turn."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.paths, self.seen, self.connections = {}, [], 0
        self.otherwise = status(404)
        self.closing = threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http{'s' if tls else ''}://{self.host}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    def add(self, path, answer):
        self.paths[path] = answer
        return self.url + path

    def add_folder(self, folder, named):
        self.paths |= {f"{folder}/{name}": body for name, body in named.items()}

    def asked(self, method="GET"):
        return [each.path for each in self.seen if each.method == method]


def serve(data, version="ETag", ranges=True, cut=None, stalls=False, sized=True):
    """A file. With `cut`, only so many bytes of the body are sent."""
    tag = {
        "ETag": f'"{hashlib.sha1(data).hexdigest()}"',
        "Last-Modified": "Mon, 05 Jan 2026 10:00:00 GMT",
        None: None,
    }[version]

    def answer(request):
        headers, first = {version: tag}, 0
        if ranges and "Range" in request.headers and request.headers["If-Range"] == tag:
            first = int(request.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {first}-{len(data) - 1}/{len(data)}"
        headers["Content-Length"] = len(data) - first if sized else None
        request.reply(206 if first else 200, data[first:][:cut], headers)
        if stalls and request.command == "GET":
            request.server.closing.wait()
        request.close_connection = cut is not None or not sized

    return answer


class Versioned:
    """A file as a store serves it, with ranges and conditions. It counts what it sends."""

    def __init__(self, data, weak=False):
        self.data, self.weak, self.sent = data, weak, 0

    def __call__(self, request, more_headers=None):
        data, size = self.data, len(self.data)
        headers = {"ETag": f'{"W/" * self.weak}"{hashlib.sha1(data).hexdigest()}"'}
        headers |= more_headers or {}
        if request.headers["If-None-Match"] == headers["ETag"]:
            return request.reply(304, headers=headers)
        if wanted := request.headers["Range"]:
            first, last = wanted.removeprefix("bytes=").split("-")
            data = data[int(first) : int(last or size) + 1]
            headers["Content-Range"] = f"bytes {first}-{int(first) + len(data) - 1}/{size}"
        self.sent += len(data) * (request.command == "GET")
        return request.reply(206 if wanted else 200, data, headers)


def put_on_hub(remote, model, folder, commit="0" * 40):
    listing = [{"type": "file", "path": name} for name in folder]
    remote.add(f"/api/models/{model}/revision/main", status(200, {"sha": commit}))
    remote.add(f"/api/models/{model}/tree/{commit}", status(200, listing))
    remote.add_folder(f"/{model}/resolve/{commit}", folder)


class Held:
    """A file whose second half waits for `release`, and so a job that ends when it is told to."""

    def __init__(self, data):
        self.data, self.reached, self.released = data, threading.Event(), threading.Event()
        self.release = self.released.set

    def __call__(self, request):
        half = len(self.data) // 2
        request.reply(200, self.data[:half], {"Content-Length": len(self.data)})
        if request.command == "GET":
            self.reached.set()
            while not (self.released.wait(0.05) or request.server.closing.is_set()):
                pass
            request.wfile.write(self.data[half:])


def status(code, body=b"", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda request: request.reply(code, body, named)


def redirect(url):
    return status(302, b"moved", Location=url)


def silence(request):
    request.server.closing.wait()


def certificate(folder):
    """The files of a new self-signed certificate for 127.0.0.1, and of its key."""
    folder.mkdir(exist_ok=True)
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(command.split() + more, check=True, capture_output=True)
    return cert, key
