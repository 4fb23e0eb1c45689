import json
import subprocess

import pytest

from harness import files
from harness.files import npy, weights
from harness.server import head, ok, parts_of, read_reply, refused, until

X = weights(4, 256)


def test_the_job_of_a_small_inline_tensor(server):
    job = ok(server.post("/quantize", json={"scheme": "uint8", "data": [[0, 1], [2, 3]]})).json()
    assert job["options"] == {"scheme": "uint8", "symmetric": False, "method": "minmax"}
    assert job["progress"] == {"done_bytes": 16, "total_bytes": 16}
    assert (job["status"], job["size_bytes"], job["bits_per_weight"]) == ("succeeded", 14, 28)
    [tensor] = job["tensors"]
    assert tensor["scales"] == pytest.approx([1 / 255, 3 / 255])
    assert tensor["stats"] == {
        "rmse": 0,
        "max_error": 0,
        "mean_error": 0,
        "sqnr_db": None,
        "sparsity": 0.25,
    }
    assert server.get(f"/jobs/{job['id']}").json() == job


def test_curl_gets_the_same_blob_by_each_way_in(server, tmp_path):
    (tmp_path / "w.npy").write_bytes(npy(X))
    (tmp_path / "w.json").write_text(json.dumps({"scheme": "int4", "data": X.tolist()}))
    (tmp_path / "scheme").write_text("int4\r\n")
    ways = [
        ("scheme=int4", ["--data-binary", "@w.npy"]),
        ("scheme=int4", ["-X", "POST", "-T", "w.npy", "-H", "Transfer-Encoding: chunked"]),
        ("", ["-F", "file=@w.npy", "-F", "scheme=int4"]),
        ("scheme=INT4", ["-F", "scheme=<scheme", "-F", "file=@w.npy"]),
        ("", ["-H", "Content-Type: application/json", "-d", "@w.json"]),
        ("", ["-d", "@w.json"]),
    ]
    for query, way in ways:
        command = [
            "curl",
            "-sS",
            "--noproxy",
            "*",
            *way,
            f"{server.url}/quantize?response=blob&{query}",
        ]
        blob = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout
        assert blob == server.blob(X, scheme="int4"), way


@pytest.mark.parametrize(
    "ask", [{"params": {"response": "blob"}}, {"headers": {"Accept": "application/octet-stream"}}]
)
def test_a_blob_reply_has_its_headers_and_is_not_kept(server, ask):
    with server.storing_nothing():
        reply = ok(server.post("/quantize", content=npy(X), **ask))
    assert set(files.unpack(reply.content)) == {"tensor.qdata", "tensor.scales"}
    assert float(reply.headers["Quantd-Compression-Ratio"]) == pytest.approx(4096 / 1040)
    job = reply.headers["Quantd-Job"]
    assert reply.headers["Content-Disposition"] == f'attachment; filename="{job}.safetensors"'
    assert server.get(f"/jobs/{job}").json()["status"] == "succeeded"
    refused(server.get(f"/jobs/{job}/result"), 404, "not_found", "reply")


@pytest.mark.parametrize(
    "ask", [{"params": {"response": "multipart"}}, {"headers": {"Accept": "multipart/mixed"}}]
)
def test_a_multipart_reply_has_the_job_and_the_blob(server, ask):
    x = weights(600, 1000)
    job, blob = parts_of(ok(server.post("/quantize", content=npy(x), **ask)))
    assert blob == server.blob(x) == server.result(json.loads(job))


@pytest.mark.parametrize("form", [False, True])
def test_an_upload_may_arrive_a_byte_at_a_time(server, form):
    x, more = weights(2, 16), []
    body = npy(x)
    if form:
        built = server.http.build_request(
            "POST", "/", files={"file": ("w", body)}, data={"stats": "false"}
        )
        body, more = built.read(), [f"Content-Type: {built.headers['content-type']}"]
    with server.connect() as connection:
        for byte in head("/quantize?response=blob", len(body), *more) + body:
            connection.send(bytes([byte]))
            server.get("/healthz")  # a pause, so that the bytes are not joined on the way
        assert read_reply(connection) == (200, server.blob(x))


def test_a_chunked_upload_may_outgrow_memory(server):
    body = npy(weights(1000, 1000))
    chunks = (body[at : at + 70_001] for at in range(0, len(body), 70_001))
    assert server.blob(chunks) == server.blob(body)


@pytest.mark.parametrize(
    "query, words",
    [
        ("shceme=int8", ["shceme", "`scheme`"]),
        ("groupsize=3", ["`group_size`"]),
        ("scheme=int88", ["int88", "int8"]),
        ("scheme=int1", ["uint1", "binary"]),
        ("scheme=uint1&symmetric=true", ["binary"]),
        ("scheme=int8&threshold=1", ["int8", "threshold"]),
        ("scheme=int8&scheme=int4", ["twice"]),
        ("symmetric=maybe", ["symmetric", "maybe"]),
        ("group_size=0", ["group_size"]),
        ("group_size=1.5", ["whole"]),
        ("group_size=64&granularity=tensor", ["group_size"]),
        ("percentile=99", ["method=percentile"]),
        ("zero_points=1", ["scales"]),
        ("async=true&response=blob", ["async"]),
        ("format=npy", ["safetensors"]),
        ("rules=[{}]", ["match"]),
        ('rules=[{"match":"*","async":true}]', ["rule 1", "async"]),
        ("scheme=int8%00x", ["NUL"]),
        ("%ff%fe=1", ["??"]),
    ],
)
def test_a_bad_option_is_refused_before_the_body_is_sent(server, query, words):
    with server.connect() as connection:
        connection.sendall(head(f"/quantize?{query}", 1 << 30, "Expect: 100-continue"))
        status, body = read_reply(connection)
    problem = json.loads(body)
    assert (status, problem["code"]) == (400, "invalid_option")
    assert all(word in problem["detail"] for word in words), problem


def test_options_in_a_body_are_checked_with_those_in_the_query(server):
    def post(**keywords):
        return server.post("/quantize?scheme=int8", **keywords)

    refused(post(json={"scheme": "int4", "data": [1]}), 400, "invalid_option", "twice")
    refused(post(json={"data": [1], "source": "job://x"}), 400, "invalid_option", "source")
    refused(post(json={"data": [1], "axes": 1}), 400, "invalid_option", "`axis`")
    refused(post(files={"file": npy(X)}, data={"scheme": "int4"}), 400, "invalid_option", "twice")
    refused(post(files={"model": npy(X)}), 400, "invalid_option", "`file`")
    refused(post(files={"file": ("empty.npy", b"")}), 422, "empty_input", "empty.npy")
    refused(post(content=npy(X), headers={"Content-Type": "application/json"}), 400, "invalid_json")


def test_a_broken_form_is_refused(server):
    built = server.http.build_request("POST", "/", files={"file": ("w", npy(X))})
    for body, kind in [
        (built.read()[:-50], built.headers["content-type"]),
        (b"x", "multipart/form-data"),
        (built.read().replace(b'name="file"', b"nom=file"), built.headers["content-type"]),
    ]:
        refused(
            server.post("/quantize", content=body, headers={"Content-Type": kind}),
            400,
            "malformed_file",
            "multipart",
        )


def test_unknown_routes_and_methods_are_problems(server):
    refused(server.get("/quantise"), 404, "not_found", "/quantise")
    refused(server.get("/jobs/%ff'%22"), 404, "not_found")
    refused(wrong := server.get("/quantize"), 405, "method_not_allowed")
    assert wrong.headers["Allow"] == "POST"


def test_a_client_that_leaves_in_mid_upload_leaves_no_file(start):
    server = start()
    with server.connect() as connection:
        connection.sendall(head("/quantize", 1 << 30) + bytes(1 << 20))
        until(server.stored_files)
    until(lambda: not server.stored_files())
    assert server.job(X)["status"] == "succeeded"


def test_an_upload_past_the_limit_is_refused(start):
    server = start("--max-upload", "2MiB")
    body = npy(weights(1024, 1024))
    refused(server.send(body), 413, "too_large", "max-upload")
    refused(server.send(iter([body])), 413, "too_large", "max-upload")
    until(lambda: not server.stored_files())
    assert server.job(weights(500, 1024))["status"] == "succeeded"


def test_numbers_and_booleans_in_json_mean_what_they_do_in_a_query(server):
    options = {
        "symmetric": 0,
        "strict": 1,
        "rules": [{"match": "*", "group_size": 64, "symmetric": 1}],
    }
    body = json.dumps({"data": X.tolist(), "axis": None, **options}).encode()
    assert server.blob(body) == server.blob(X, **options)


def post_form(server, parameters, boundary="XY", disposition='name="file"; filename="w.npy"'):
    start = f"--{boundary}\r\nContent-Disposition: form-data; {disposition}\r\n\r\n"
    body = start.encode() + npy(weights(2, 4)) + f"\r\n--{boundary}--\r\n".encode()
    headers = {"Content-Type": f"multipart/form-data; {parameters}"}
    return server.post("/quantize", content=body, headers=headers)


@pytest.mark.parametrize(
    "parameters",
    ["boundary=XY; charset=utf-8", 'charset=utf-8; boundary="XY"', 'Boundary="XY" ; charset=utf-8'],
)
def test_a_boundary_may_stand_among_other_parameters(server, parameters):
    assert post_form(server, parameters).json()["numel"] == 8


@pytest.mark.parametrize(
    "disposition, name",
    [
        ("name=file; filename=w.npy; filename*=utf-8''w.npy", "w"),  # .NET
        ("name=file; filename=\"=?utf-8?B?w6kubnB5?=\"; filename*=utf-8''%C3%A9.npy", "é"),
        ('filename="a; name=b.npy"; NAME = file', "a; name=b"),
        (r'name="file"; filename="a\"b.npy"', 'a"b'),
        (r'name="file"; filename="C:\models\w.npy"', "w"),
    ],
)
def test_a_form_is_read_however_its_client_writes_names(server, disposition, name):
    parts = [
        f"Content-Type: text/plain\r\ncontent-disposition: form-data; {each}\r\n\r\n".encode()
        + body
        for each, body in [
            ("name=scheme", b"int4"),
            (disposition, npy(X)),
            ("name=file; filename=z.npy", npy(X)),
        ]
    ]
    body = b"A preamble\r\n--X\r\n" + b"\r\n--X \r\n".join(parts) + b"\r\n--X--"
    headers = {"Content-Type": 'multipart/form-data; boundary="X"'}
    job = server.post("/quantize", content=body, headers=headers).json()
    assert {t["name"]: t["scheme"] for t in job["tensors"]} == {name: "int4", "z": "int4"}


@pytest.mark.parametrize("step", [1, 2, 3, 7, 1000])
def test_a_form_keeps_what_looks_like_its_boundary_wherever_it_is_cut(server, step):
    data = b"\r\r\n\r\n-\r\n--\r\n--bound\r--boundary\n--boundary\r\n--boundar\r\n--bo\r"
    start = b'--boundary\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    body, options = start + data + b"\r\n--boundary--\r\n", {"scheme": "keep", "format": "raw"}
    options |= {"dtype": "u8", "shape": len(data), "response": "blob"}
    reply = server.post(
        "/quantize",
        params=options,
        content=(body[at : at + step] for at in range(0, len(body), step)),
        headers={"Content-Type": "multipart/form-data; boundary=boundary"},
    )
    assert reply.content == data
