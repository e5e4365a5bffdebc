"""A stand-in on loopback that answers as the Hugging Face Hub does."""

import hashlib
import json
import os
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from checkpoints import read_tensors
from harness import spillway

NAME = "some-one/tiny.model"
TOKEN = "hf_made_up"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", cut=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def do_GET(self):
        hub, path = self.server.hub, unquote(self.path)
        authorization = self.headers["Authorization"]
        if self.server is hub.storage:
            hub.storage_authorizations.add(authorization)
            return self.send_file(*path[1:].split("/", 1))
        if hub.private and authorization != f"Bearer {TOKEN}":
            return self.reply(401)
        hub.request_times.append(time.monotonic())
        if hub.busy:
            status, headers = hub.busy.pop(0)
            return self.reply(status, **headers)
        if "/old-name/" in path:
            return self.reply(307, Location=self.path.replace("old-name", NAME))
        if path.startswith(f"/api/models/{NAME}/revision/"):
            commit, files = hub.revision(path.split("/")[-1])
            siblings = [{"rfilename": name} for name in files]
            return self.reply(200, json.dumps({"sha": commit, "siblings": siblings}).encode())
        if not path.startswith(f"/{NAME}/resolve/"):
            return self.reply(404)
        if hub.gated:
            return self.reply(401)
        revision, name = path.split("/", 5)[-2:]
        commit, files = hub.revision(revision)
        if name not in files:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        etag = f'"{hub.etag or hashlib.sha256(files[name]).hexdigest()}"'
        if not name.endswith((".safetensors", ".bin")):
            return self.send_file(commit, name, ETag=etag, X_Repo_Commit=commit)
        location = f"http://localhost:{hub.storage.server_port}/{commit}/{name}"
        linked = dict(
            X_Linked_Etag=etag,
            X_Linked_Size=hub.announced_size or len(files[name]),
            ETag='"pointer"',
        )
        return self.reply(302, Location=location, X_Repo_Commit=commit, **linked)

    do_HEAD = do_GET

    def send_file(self, commit, name, **headers):
        hub = self.server.hub
        wanted = self.headers["Range"] if hub.honours_ranges else None
        start = int(wanted.removeprefix("bytes=").split("-")[0]) if wanted else 0
        body, cut = hub.revision(commit)[1][name][start:], None
        if self.server is hub.storage:
            hub.ranges.append(wanted)
        if self.command == "GET":
            if hub.faults and name.endswith(".safetensors"):
                status, cut = hub.faults.pop(0)
                if status != 200:
                    return self.reply(status)
            if hub.damages and name.endswith(".safetensors"):
                body = body[:-1] + bytes([body[-1] ^ 1])
            hub.sent[name] += len(body[:cut])
        if wanted:
            headers["Content_Range"] = f"bytes {start}-{start + len(body) - 1}/{start + len(body)}"
        self.reply(206 if wanted else 200, body, cut, **headers)


class Hub:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "home" / "hub"
        self.files, self.commit, self.etag = {}, "a" * 40, None
        self.earlier_commits = {}  # to their files
        self.private, self.honours_ranges = False, True
        self.gated = False  # its files are listed, but not given
        self.busy = []  # for the next requests: a status, and headers
        self.announced_size = None  # of the weights
        self.request_times, self.ranges = [], []
        self.damages = False  # the last bit of the weights
        self.faults = []  # for the next downloads of weights: a status, and the bytes to send
        self.sent, self.storage_authorizations = Counter(), set()
        self.front, self.storage = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in "12")
        for server in (self.front, self.storage):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.endpoint = f"http://127.0.0.1:{self.front.server_port}"
        self.outputs = 0

    def stop(self):
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def publish(self, model):
        self.files = {file.name: file.read_bytes() for file in model.iterdir()}

    def move_main(self, model):
        self.earlier_commits[self.commit], self.commit = self.files, "b" * 40
        self.publish(model)

    def revision(self, name):
        if name in self.earlier_commits:
            return name, self.earlier_commits[name]
        return self.commit, self.files

    def environment(self, **more):
        inherited = [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]
        ours = dict(HF_HOME=str(self.cache.parent), HF_ENDPOINT=self.endpoint, no_proxy="*")
        return dict.fromkeys(inherited, "") | ours | more

    def fetch(self, name=NAME, status=0, **variables):
        """The model's tensors, or the refusal."""
        self.outputs += 1
        output = self.folder / f"out-{self.outputs}"
        environment = self.environment(**variables)
        done = spillway("convert", name, "--output", output, env=environment, status=status)
        return done.stderr if status else read_tensors(output)

    def sent_once(self):
        return all(count == len(self.files[name]) for name, count in self.sent.items())
