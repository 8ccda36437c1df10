"""A web server on loopback that can misbehave, and that also answers as a Hugging Face hub."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = []
        """One for each coming request: a status, ("cut", bytes to send), "hang", or None to answer well."""
        self.error_headers = {}
        self.xet_hashes = {}
        """The files that are to be fetched from Xet storage, by path."""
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
        api = repository if repository.startswith("datasets/") else f"models/{repository}"
        for revision in (f"/revision/{commit}", f"/revision/{branch}", *[""] * (branch == "main")):
            self.files[f"/api/{api}{revision}"] = info
        self.files |= {f"/{repository}/resolve/{commit}/{name}": content for name, content in files.items()}
        return commit

    def move_to_xet(self, path, xet_hash):
        """Serve a file as the hub's Xet storage does: as a list of terms, here one of uncompressed chunks."""
        content = self.files[path]
        chunks = [content[start : start + 65536] for start in range(0, len(content), 65536)]
        xorb = b"".join((b"\0" + len(chunk).to_bytes(3, "little")) * 2 + chunk for chunk in chunks)
        span = {"start": 0, "end": len(chunks)}
        place = {
            "range": span,
            "url": f"{self.url}/xorbs/{xet_hash}",
            "url_range": {"start": 0, "end": len(xorb) - 1},
        }
        recipe = {
            "offset_into_first_range": 0,
            "terms": [{"hash": xet_hash, "unpacked_length": len(content), "range": span}],
            "fetch_info": {xet_hash: [place]},
        }
        self.xet_hashes[path] = xet_hash
        self.files["/api/xet-read-token/main"] = b"{}"
        self.files[f"/xorbs/{xet_hash}"] = xorb
        self.files[f"/v1/reconstructions/{xet_hash}"] = json.dumps(recipe).encode()

    def as_hub(self, home):
        """The variables that make a build use this server as the hub, and `home` for its cache."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_TOKEN": "",
        }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requests.append((path, self.headers))
        server.queries.append(urlsplit(self.path).query)
        fault = server.faults.pop(0) if server.faults else None
        if fault == "hang":
            return self.rfile.read(1)  # Until the client gives up.
        content = server.files.get(path)
        if isinstance(fault, int) or content is None:
            code = "RevisionNotFound" if "/revision/" in path else "RepoNotFound"
            in_commit = re.match(r".*/(resolve|tree)/\w+", path)
            if in_commit and any(name.startswith(in_commit[0]) for name in server.files):
                code = "EntryNotFound"
            return self.answer(fault or 404, {"X-Error-Code": code, **server.error_headers}, b"")
        headers = {"ETag": f'"{sha256(content)}"', "X-Repo-Commit": path.partition("/resolve/")[2][:40]}
        if "/xet-read-token/" in path:
            headers |= {"X-Xet-Cas-Url": server.url, "X-Xet-Access-Token": "t"}
            headers["X-Xet-Token-Expiration"] = int(time.time()) + 3600
        if path in server.xet_hashes:
            headers["X-Xet-Hash"] = server.xet_hashes[path]
            headers["X-Xet-Refresh-Route"] = f"{server.url}/api/xet-read-token/main"
        asked = self.headers["Range"]
        if "/reconstructions/" in path:
            # Here a range is of the file that is described, and the client asks on until it is past the end.
            return self.answer(200 if not asked or asked.startswith("bytes=0-") else 416, {}, content)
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
