"""Real servers for the remote cache, all on loopback."""

import os
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from obstore.store import S3Store

from tests.projects import REPOSITORY, wait_for

KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "a-secret-for-tests"}
NGINX = """
{user}
daemon off;
pid nginx.pid;
events {{}}
http {{
    log_format sizes '$request_method $request_length $bytes_sent';
    access_log access.log sizes;
    client_body_temp_path body;
    fastcgi_temp_path body;
    proxy_temp_path body;
    scgi_temp_path body;
    uwsgi_temp_path body;
    server {{
        listen 127.0.0.1:{port}{tls};
        root data;
        dav_methods PUT;
        create_full_put_path on;
        client_max_body_size 0;
    }}
}}
"""
TLS = " ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem"
CERTIFY = """
    req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem
    -subj /CN=cache -addext subjectAltName=IP:127.0.0.1
"""


def free_ports(count=1):
    """Nothing listens on them."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def is_open(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def program(name):
    unpacked = [f"{REPOSITORY}/.tools/{folder}" for folder in ("nginx/usr/sbin", "seaweedfs/bin")]
    path = os.pathsep.join([os.environ["PATH"], *unpacked, "/usr/sbin"])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed; .ci/run installs it")


@contextmanager
def running(argv, log, *, gently=False, **keywords):
    with open(log, "ab") as output:
        process = subprocess.Popen(list(map(str, argv)), stdout=output, stderr=output, **keywords)
    try:
        yield process
    finally:
        process.terminate() if gently else process.kill()
        process.wait()


@contextmanager
def nginx(folder: Path, *, tls=False):
    """Gives its address. `folder`/access.log gets the method and the bytes in and out of each request.

    With `tls`, `folder`/cert.pem is its certificate, which it signed itself.
    """
    (port,) = free_ports()
    (folder / "data").mkdir(parents=True)
    if tls:
        subprocess.run([program("openssl"), *CERTIFY.split()], cwd=folder, check=True, capture_output=True)
    settings = NGINX.format(port=port, user="" if os.getuid() else "user root;", tls=TLS if tls else "")
    (folder / "nginx.conf").write_text(settings)
    argv = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with running(argv, folder / "log", gently=True):
        wait_for(lambda: is_open(port))
        yield f"{'https' if tls else 'http'}://127.0.0.1:{port}/cache"


@contextmanager
def seaweedfs(folder: Path):
    """Gives the variables that select a bucket of it."""
    services = [
        f"{name}.port{kind}" for name in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    folder.mkdir()
    argv = [program("weed"), "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    argv += [f"-{name}={port}" for name, port in ports.items()]
    argv += ["-master.volumeSizeLimitMB=64", "-master.telemetry=false", "-volume.max=100"]
    argv += ["-s3.port.iceberg=0", "-master.peers=none"]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with running(argv, folder / "log", cwd=folder, env={"PATH": os.environ["PATH"], **KEYS}):
        wait_for(lambda: is_open(ports["s3.port"]))
        config = {"endpoint": endpoint, "metadata_endpoint": endpoint, "region": "us-east-1"}
        config |= {name.lower(): value for name, value in KEYS.items()}
        bucket = S3Store("models", config=config, client_options={"allow_http": True})
        # The first write makes the bucket. The second hangs until the server is 15 seconds old.
        for name in ("first", "second"):
            bucket.put(name, b"ready?")
        yield {"MODELMAKE_REMOTE": "s3://models/team/cache", **s3_variables(endpoint)}
    for port in ports.values():
        for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            leftover.unlink()


def aws_variables(endpoint):
    """Every AWS service at one address on loopback, and none of the profiles of whoever runs the tests."""
    services = ("", "_S3", "_SSO", "_SSO_OIDC", "_STS")
    return {
        **{f"AWS_ENDPOINT_URL{service}": endpoint for service in services},
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": endpoint,
        "AWS_METADATA_ENDPOINT": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def s3_variables(endpoint):
    """With keys, a client has no cause to look for a metadata service."""
    return {**aws_variables(endpoint), "AWS_REGION": "us-east-1", **KEYS}


class Server(ThreadingHTTPServer):
    """Keeps objects in memory and lists its requests. `fault(request)` may answer one, and return True."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}
        self.requests = []
        self.fault = lambda request: False
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that has given up on us closes its end."""

    def take(self, *methods):
        """The requests since the last call, of these methods or of all."""
        taken, self.requests = self.requests, []
        return [request for request in taken if not methods or request.method in methods]

    def paths(self, section):
        return [path for path in self.objects if f"/{section}/" in path]


class _Request:
    def __init__(self, handler):
        self.method, self.path, self.headers = handler.command, handler.path, handler.headers
        self.body = handler.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.size = len(self.body)
        self.handler = handler

    def answer(self, status, body=b"", **headers):
        self.handler.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.handler.send_header(name, str(value))
        self.handler.end_headers()
        if self.method != "HEAD":
            self.size += len(body)
            self.handler.wfile.write(body)
        return True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        self.server.requests.append(request := _Request(self))
        if self.server.fault(request):
            return
        if request.method == "PUT":
            self.server.objects[request.path] = request.body
            request.answer(201, ETag='"1"')
        elif request.path in self.server.objects:
            request.answer(200, self.server.objects[request.path])
        else:
            request.answer(404)

    do_GET = do_HEAD = do_POST = do_PUT = _serve

    def log_message(self, *_):
        pass
