"""A Hugging Face Hub that keeps what is committed to it, with its LFS storage on another origin.

tests/interop/test_huggingface_hub.py has huggingface_hub itself write to it and read from it.
"""

import base64
import hashlib
import json
import math
import re
import threading
from collections import namedtuple
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote, unquote, urlsplit

from support.remote import Versioned, status

# As long as real ones. A syntax error in JSON quotes only a word that is much shorter.
WRITE, READ = "hf_s3cretToWrite".ljust(37, "_"), "hf_s3cretToRead".ljust(37, "_")
LFS_TYPE = "application/vnd.git-lfs+json"
DATE = "2026-01-05T10:00:00.000Z"
PAGE = 1000

Commit = namedtuple("Commit", "id title message files changed")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def git_oid(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class RefusedError(Exception):
    pass


def need(condition, code, message="", error_code=None):
    if not condition:
        raise RefusedError(
            status(code, {"error": message}, X_Error_Message=message, X_Error_Code=error_code)
        )


@dataclass
class Repository:
    private: bool
    branches: dict = field(
        default_factory=lambda: {"main": [Commit("0" * 40, "initial commit", "", {}, [])]}
    )

    def commit(self, changed, title="Upload", message="", branch="main"):
        history = self.branches[branch]
        name = git_oid(f"{history[-1].id} {branch} {title} {list(changed)}".encode())
        history.append(Commit(name, title, message, history[-1].files | changed, list(changed)))
        return name

    def history(self, revision="main"):
        for branch, commits in self.branches.items():
            for count, commit in enumerate(commits, 1):
                if revision == commit.id or (revision == branch and count == len(commits)):
                    return commits[:count]
        return need(False, 404, "Invalid rev id", "RevisionNotFound")

    def files(self, revision="main"):
        return self.history(revision)[-1].files


class Hub:
    """The user `me` is in the organization `team`. A path of `api.paths` overrides its route."""

    def __init__(self, api, storage):
        self.api, self.storage = api, storage
        api.otherwise = storage.otherwise = self
        self.repositories, self.objects, self.parts, self.verified = {}, {}, {}, set()
        self.served, self.lock = {}, threading.Lock()
        self.tokens = {WRITE: {"role": "write"}, READ: {"role": "read"}}
        self.orgs = {"team": "write"}
        self.part_bytes = 1 << 30  # a larger object goes in parts
        self.ignored = set()

    def add(self, name, files, private=True):
        """A data set's name begins with datasets/."""
        self.repositories[name] = Repository(private)
        self.repositories[name].commit(files)
        return self.repositories[name]

    def bytes_served(self):
        return {path: file.sent for (path, _), file in self.served.items() if file.sent}

    def __call__(self, request):
        name = r"((?:datasets/)?[^/]+/[^/]+)"
        api = rf"/api/(?:models/)?{name}"
        routes = {
            r"GET /api/whoami-v2": self.whoami,
            r"POST /api/repos/create": self.create,
            r"POST /api/validate-yaml": lambda _: {},
            rf"GET {api}(?:/revision/([^/]+))?": self.info,
            rf"GET {api}/auth-check/write": lambda *given: self.writable(*given) and {},
            rf"GET {api}/tree/([^/]+)/?(.*)": self.tree,
            rf"GET {api}/commits/([^/]+)": self.commits,
            rf"POST {api}/paths-info/([^/]+)": self.paths_info,
            rf"POST {api}/branch/([^/]+)": self.branch,
            rf"POST {api}/preupload/([^/]+)": self.preupload,
            rf"POST {api}/commit/([^/]+)": self.commit,
            rf"POST /{name}\.git/info/lfs/objects/batch": self.batch,
            rf"POST /{name}\.git/info/lfs/objects/verify": self.verify,
            r"POST /api/complete_multipart": self.complete,
            rf"(?:GET|HEAD) /{name}/resolve/([^/]+)/(.+)": self.resolve,
            r"PUT /lfs/(\w+)(?:/(\d+))?": self.store,
            r"(?:GET|HEAD) /cdn/(\w+)/(.+)": self.deliver,
        }
        line, answer = f"{request.command} {urlsplit(request.path).path}", status(404)
        for pattern, route in routes.items():
            if found := re.fullmatch(pattern, line):
                try:
                    with self.lock:
                        answer = route(request, *(unquote(part or "") for part in found.groups()))
                except RefusedError as refusal:
                    answer = refusal.args[0]
                break
        (answer if callable(answer) else status(200, answer))(request)

    def token_of(self, request):
        return self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))

    def may_write(self, request, name):
        token, owner = self.token_of(request), name.split("/")[0]
        need(token, 401, "Invalid credentials in Authorization header")
        scopes = token.get("fineGrained", {}).get("scoped", [])
        granted = {each["entity"]["name"] for each in scopes if "repo.write" in each["permissions"]}
        is_member = owner == "me" or self.orgs.get(owner, "read") != "read"
        need(is_member and (token["role"] == "write" or granted & {name, owner}), 403, "Forbidden")

    def readable(self, request, name):
        found, token = self.repositories.get(name), self.token_of(request)
        is_visible = found and (token or not found.private)
        need(is_visible, 404 if token else 401, "Repository not found", "RepoNotFound")
        return found

    def writable(self, request, name):
        found = self.readable(request, name)
        self.may_write(request, name)
        return found

    def body_of(self, request, content_type="application/json"):
        need(request.headers["Content-Type"] == content_type, 415, "Wrong Content-Type")
        return json.loads(request.body)

    def whoami(self, request):
        need(token := self.token_of(request), 401, "Invalid credentials in Authorization header")
        orgs = [{"name": name, "roleInOrg": role} for name, role in self.orgs.items()]
        return {"name": "me", "orgs": orgs, "auth": {"type": "access_token", "accessToken": token}}

    def create(self, request):
        asked = self.body_of(request)
        name = f"{asked['organization']}/{asked['name']}"
        self.may_write(request, name)
        url = {"url": f"{self.api.url}/{name}"}
        if name in self.repositories:
            return status(409, url)
        self.repositories[name] = Repository(asked.get("visibility") == "private")
        return url

    def info(self, request, name, revision):
        found = self.readable(request, name)
        head = found.history(revision or "main")[-1]
        siblings = [{"rfilename": path} for path in head.files]
        return {"id": name, "private": found.private, "sha": head.id, "siblings": siblings}

    def is_lfs(self, path, size):
        return size > 0 and (size > 1 << 20 or path.endswith((".gguf", ".safetensors")))

    def entry(self, path, data):
        entry = {"type": "file", "path": path, "size": len(data), "oid": git_oid(data)}
        lfs = {"lfs": {"oid": sha256(data), "size": len(data), "pointerSize": 130}}
        return entry | (lfs if self.is_lfs(path, len(data)) else {})

    def tree(self, request, name, revision, folder):
        start, query, entries = f"{folder}/".lstrip("/"), parse_qs(request.query), {}
        for path, data in sorted(self.readable(request, name).files(revision).items()):
            step, slash, _ = path.removeprefix(start).partition("/")
            if path.startswith(start) and slash:
                entries[step] = {"type": "directory", "path": start + step, "oid": "0" * 40}
            if path.startswith(start) and (not slash or "recursive=true" in request.query.lower()):
                entries[path] = self.entry(path, data)
        need(entries or not folder, 404, "No such folder", "EntryNotFound")
        end = int(query.get("cursor", [0])[0]) + PAGE
        link = f'<{self.api.url}{urlsplit(request.path).path}?cursor={end}>; rel="next"'
        page = list(entries.values())[end - PAGE : end]
        return status(200, page, Link=link if end < len(entries) else None)

    def described(self, commit):
        return {"id": commit.id, "title": commit.title, "date": DATE}

    def commits(self, request, name, revision):
        history = self.readable(request, name).history(revision)[::-1]
        return [self.described(each) | {"message": each.message, "authors": []} for each in history]

    def paths_info(self, request, name, revision):
        is_form = request.headers["Content-Type"] == "application/x-www-form-urlencoded"
        need(is_form, 415, "Wrong Content-Type")
        form, entries = parse_qs(request.body.decode()), []
        history = self.readable(request, name).history(revision)
        for path in set(form["paths"]) & set(history[-1].files):
            last = self.described([each for each in history if path in each.changed][-1])
            more = {"lastCommit": last} if form.get("expand") == ["true"] else {}
            entries.append(self.entry(path, history[-1].files[path]) | more)
        return entries

    def branch(self, request, name, branch):
        found = self.writable(request, name)
        need(branch not in found.branches, 409, "Reference already exists")
        found.branches[branch] = list(
            found.history(self.body_of(request).get("startingPoint", "main"))
        )
        return {}

    def preupload(self, request, name, revision):
        self.writable(request, name).history(revision)
        files, answers = self.body_of(request)["files"], []
        need(len(files) <= 256, 413, "Too many files")
        for file in files:
            need(len(base64.b64decode(file["sample"])) == min(file["size"], 512), 400, "Bad sample")
            mode = "lfs" if self.is_lfs(file["path"], file["size"]) else "regular"
            ignores = file["path"] in self.ignored
            answers.append({"path": file["path"], "uploadMode": mode, "shouldIgnore": ignores})
        return {"files": answers}

    def batch(self, request, name):
        asked = self.body_of(request, LFS_TYPE)
        self.writable(request, name).history(asked.get("ref", {}).get("name", "main"))
        need((asked["operation"], asked["hash_algo"]) == ("upload", "sha256"), 422, "Not an upload")
        for each in asked["objects"]:
            oid, parts = each["oid"], math.ceil(each["size"] / self.part_bytes)
            upload = {"href": f"{self.storage.url}/lfs/{oid}?signature=s3cret"}
            if parts > 1:
                need("multipart" in asked["transfers"], 422, "Too large for one request")
                urls = {f"{n:05}": f"{self.storage.url}/lfs/{oid}/{n}" for n in range(parts, 0, -1)}
                header = {"chunk_size": str(self.part_bytes)} | urls
                upload = {"href": f"{self.api.url}/api/complete_multipart", "header": header}
            verify = {"href": f"{self.api.url}/{name}.git/info/lfs/objects/verify"}
            if oid not in self.verified:
                each["actions"] = {"upload": upload, "verify": verify}
        return {"transfer": "basic", "objects": asked["objects"]}

    def store(self, request, oid, part):
        need("Authorization" not in request.headers, 400, "Only one auth mechanism allowed")
        tag = f'"{hashlib.md5(request.body).hexdigest()}"'
        if part:
            self.parts[oid, int(part), tag] = request.body
        else:
            self.objects[oid] = request.body
        return status(200, ETag=tag)

    def complete(self, request):
        asked = self.body_of(request, LFS_TYPE)
        keys = [(asked["oid"], part["partNumber"], part["etag"]) for part in asked["parts"]]
        need(all(key in self.parts for key in keys), 400, "No such part")
        self.objects[asked["oid"]] = b"".join(self.parts[key] for key in keys)
        return {}

    def verify(self, request, name):
        self.writable(request, name)
        asked = self.body_of(request)
        data = self.objects.get(asked["oid"], b"")
        need((sha256(data), len(data)) == (asked["oid"], asked["size"]), 400, "Object differs")
        self.verified.add(asked["oid"])
        return {}

    def commit(self, request, name, branch):
        found, changed = self.writable(request, name), {}
        need(request.headers["Content-Type"] == "application/x-ndjson", 415, "Wrong Content-Type")
        header, *lines = map(json.loads, request.body.splitlines())
        need(header["key"] == "header" and branch in found.branches, 400, "Invalid commit")
        head = found.history(branch)[-1].id
        need(header["value"].get("parentCommit", head) == head, 412, "A commit has happened since")
        for key, file in ((line["key"], line["value"]) for line in lines):
            if key == "lfsFile":
                need(
                    file["algo"] == "sha256" and file["oid"] in self.verified, 400, "No such object"
                )
                data = self.objects[file["oid"]]
            else:
                need((key, file["encoding"]) == ("file", "base64"), 400, "Invalid operation")
                data = base64.b64decode(file["content"], validate=True)
                need(not self.is_lfs(file["path"], len(data)), 400, "This file needs LFS")
            changed[file["path"]] = data
        oid = found.commit(
            changed, header["value"]["summary"], header["value"]["description"], branch
        )
        return {"commitOid": oid, "commitUrl": f"{self.api.url}/{name}/commit/{oid}"}

    def resolve(self, request, name, revision, path):
        head = self.readable(request, name).history(revision)[-1]
        need(path in head.files, 404, "Entry not found", "EntryNotFound")
        data = head.files[path]
        oid = sha256(data)
        file = self.served.setdefault((path, oid), Versioned(data))
        if not self.is_lfs(path, len(data)):
            return lambda request: file(request, {"X-Repo-Commit": head.id})
        location = f"{self.storage.url}/cdn/{oid}/{quote(path)}"
        linked = {"X_Linked_Etag": f'"{oid}"', "X_Linked_Size": len(data)}
        return status(302, Location=location, X_Repo_Commit=head.id, **linked)

    def deliver(self, _, oid, path):
        return self.served[path, oid]
