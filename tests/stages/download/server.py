"""A web server on loopback that can misbehave, and that also answers as a Hugging Face hub."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = []
        """One for each coming request: a status, ("cut", bytes to send), or None to answer well."""
        self.requests = []
        self.queries = []
        self.takes_ranges = True

    def commit(self, repository, files, branch="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        listed = [
            {"rfilename": name, "lfs": {"sha256": sha256(content), "size": len(content), "pointerSize": 0}}
            for name, content in files.items()
        ]
        info = json.dumps({"id": repository, "sha": commit, "siblings": listed}).encode()
        for revision in (f"/revision/{commit}", f"/revision/{branch}", *[""] * (branch == "main")):
            self.files[f"/api/models/{repository}{revision}"] = info
        self.files |= {f"/{repository}/resolve/{commit}/{name}": content for name, content in files.items()}
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requests.append((path, self.headers))
        server.queries.append(urlsplit(self.path).query)
        fault = server.faults.pop(0) if server.faults else None
        content = server.files.get(path)
        if isinstance(fault, int) or content is None:
            code = "RevisionNotFound" if "/revision/" in path else "RepoNotFound"
            in_commit = re.match(r".*/(resolve|tree)/\w+", path)
            if in_commit and any(name.startswith(in_commit[0]) for name in server.files):
                code = "EntryNotFound"
            return self.answer(fault or 404, {"X-Error-Code": code}, b"")
        headers = {"ETag": f'"{sha256(content)}"', "X-Repo-Commit": path.partition("/resolve/")[2][:40]}
        asked = self.headers["Range"]
        if asked and server.takes_ranges and self.headers["If-Range"] in (None, headers["ETag"]):
            first, _, last = asked.removeprefix("bytes=").partition("-")
            start, end = int(first), min(int(last or len(content)) + 1, len(content))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
            return self.answer(206 if start < len(content) else 416, headers, content[start:end], fault)
        return self.answer(200, headers, content, fault)

    do_HEAD = do_GET

    def answer(self, status, headers, body, cut=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: cut[1]] if cut else body)

    def log_message(self, *args):
        pass


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
