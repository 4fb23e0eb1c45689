"""The manual's requests, run as they are written."""

import re
from pathlib import Path

from support.cli import blocks, shell

# What a request needs beyond the server and some files, and so which suite runs it.
NEEDS = {"hub": r"hf://|tokenizer\.json", "s3": "s3://"}
# Any failed request ends the script. curl refuses to take --fail along with --fail-with-body.
STRICT_CURL = """curl() {
    case "$*" in *--fail*) ;; *) set -- --fail "$@" ;; esac
    command curl --silent --show-error "$@" || exit
}"""


def requests_of(page, needing=None):
    text = "".join(b for b in blocks(page, "sh") if "localhost:8080" in b and "docker" not in b)
    lines = [line for line in text.replace("\\\n", "").splitlines() if "curl " in line]
    return [
        line
        for line in lines
        if needing == next((n for n, words in NEEDS.items() if re.search(words, line)), None)
    ]


def pages_with(needing=None):
    return [
        str(page)
        for page in ["README.md", *sorted(Path("docs").glob("*.md"))]
        if requests_of(page, needing)
    ]


def run_requests(page, server, folder, needing=None):
    """Returns what they print."""
    script = "\n".join([STRICT_CURL, *requests_of(page, needing)])
    return shell(script.replace("localhost:8080", server.url), folder)
