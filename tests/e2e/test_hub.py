"""Hub names, against a stand-in on loopback that answers as the Hub does."""

import hashlib
import json
import os
import subprocess
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import huggingface_hub
import pytest
from checkpoints import assert_same_tensors, read_tensors, resave
from harness import command, spillway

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
            return self.send_file(path[1:])
        if hub.private and authorization != f"Bearer {TOKEN}":
            return self.reply(401)
        if hub.busy_for > 0:
            hub.busy_for -= 1
            return self.reply(429)
        if "/old-name/" in path:
            return self.reply(307, Location=self.path.replace("old-name", NAME))
        if path.startswith(f"/api/models/{NAME}/revision/"):
            siblings = [{"rfilename": name} for name in hub.files]
            return self.reply(200, json.dumps({"sha": hub.commit, "siblings": siblings}).encode())
        name = path.split("/", 5)[-1]
        if not path.startswith(f"/{NAME}/resolve/") or name not in hub.files:
            return self.reply(404)
        etag = f'"{hub.etag or hashlib.sha256(hub.files[name]).hexdigest()}"'
        if not name.endswith((".safetensors", ".bin")):
            return self.send_file(name, ETag=etag, X_Repo_Commit=hub.commit)
        location = f"http://localhost:{hub.storage.server_port}/{name}"
        linked = dict(X_Linked_Etag=etag, X_Linked_Size=len(hub.files[name]), ETag='"pointer"')
        return self.reply(302, Location=location, X_Repo_Commit=hub.commit, **linked)

    do_HEAD = do_GET

    def send_file(self, name, **headers):
        hub = self.server.hub
        wanted = self.headers["Range"] if hub.honours_ranges else None
        start = int(wanted.removeprefix("bytes=").rstrip("-")) if wanted else 0
        body, cut = hub.files[name][start:], None
        if self.command == "GET":
            if hub.faults and name.endswith(".safetensors"):
                status, cut = hub.faults.pop(0)
                if status != 200:
                    return self.reply(status)
            if hub.damages and name.endswith(".safetensors"):
                body = body[:-1] + bytes([body[-1] ^ 1])
            hub.sent[name] += len(body[:cut])
        if start:
            headers["Content_Range"] = f"bytes {start}-{start + len(body) - 1}/{start + len(body)}"
        self.reply(206 if start else 200, body, cut, **headers)


class Hub:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "home" / "hub"
        self.files, self.commit, self.etag = {}, "a" * 40, None
        self.private, self.honours_ranges, self.busy_for = False, True, 0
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


@pytest.fixture
def hub(tiny_model, tmp_path):
    hub = Hub(tmp_path)
    hub.publish(tiny_model("gpt2"))
    hub.tensors = read_tensors(tiny_model("gpt2"))
    yield hub
    hub.stop()


@pytest.mark.parametrize("pickled", [False, True])
def test_only_what_is_needed_is_downloaded_and_only_once(hub, tiny_model, tmp_path, pickled):
    hub.publish(resave(tiny_model("gpt2"), tmp_path / "m", hub.tensors, shards=2, pickled=pickled))
    needed = set(hub.files)
    others = ["README.md", "tf_model.h5", "onnx/config.json", "training_args.bin", "../a.model"]
    hub.files |= dict.fromkeys(others + ([] if pickled else ["pytorch_model.bin"]), b"unwanted")
    for _ in range(2):
        assert_same_tensors(hub.fetch(), hub.tensors)
    assert set(hub.sent) == needed and hub.sent_once()


def test_huggingface_hub_finds_what_spillway_downloaded(hub):
    hub.fetch()
    for offline in (True, False):
        options = dict(cache_dir=hub.cache, endpoint=hub.endpoint, local_files_only=offline)
        for name, contents in hub.files.items():
            with open(
                huggingface_hub.hf_hub_download(NAME, name, token=False, **options), "rb"
            ) as f:
                assert f.read() == contents
    assert hub.sent_once()
    scan = huggingface_hub.scan_cache_dir(hub.cache)
    assert not scan.warnings and [list(repo.refs) for repo in scan.repos] == [["main"]]


def test_spillway_finds_what_huggingface_hub_downloaded(hub):
    options = dict(cache_dir=hub.cache, endpoint=hub.endpoint, token=False)
    for name in hub.files:
        huggingface_hub.hf_hub_download(NAME, name, **options)
    assert_same_tensors(hub.fetch(HF_HUB_OFFLINE="1"), hub.tensors)
    hub.commit = "b" * 40  # a new commit of the same files needs only new links
    assert_same_tensors(hub.fetch(), hub.tensors)
    assert hub.sent_once()


@pytest.mark.parametrize("saved", [False, True])
def test_the_token_goes_to_the_hub_and_not_to_its_storage(hub, saved):
    hub.private = True
    assert "HF_TOKEN" in hub.fetch(status=2)
    if saved:
        hub.cache.parent.mkdir(exist_ok=True)
        (hub.cache.parent / "token").write_text(TOKEN + "\n")
    assert_same_tensors(hub.fetch("old-name", HF_TOKEN="" if saved else TOKEN), hub.tensors)
    assert hub.storage_authorizations == {None}


def test_a_broken_download_resumes_within_a_run_and_across_runs(hub):
    hub.faults = [(200, 1000), (503, 0), (200, 5000), (403, 0)]
    assert "model.safetensors" in hub.fetch(status=2)
    assert "nor in the cache" in hub.fetch(status=2, HF_HUB_OFFLINE="1")
    assert_same_tensors(hub.fetch(), hub.tensors)
    assert hub.sent_once()


@pytest.mark.parametrize("where", ["on its way", "between runs"])
def test_a_damaged_download_is_refused_and_not_kept(hub, where):
    if where == "on its way":
        hub.damages = True
    else:
        hub.faults = [(200, 1000), (403, 0)]
        hub.fetch(status=2)
        [draft] = hub.cache.rglob("*.incomplete")
        draft.write_bytes(bytes(1000))
    assert "model.safetensors is damaged: its SHA-256" in hub.fetch(status=2)
    hub.damages = False
    assert_same_tensors(hub.fetch(), hub.tensors)


def test_a_snapshot_that_lacks_a_shard_does_not_count_as_cached(hub, tiny_model, tmp_path):
    hub.publish(resave(tiny_model("gpt2"), tmp_path / "m", hub.tensors, shards=2))
    spillway("plan", NAME, env=hub.environment())
    hub.faults = [(200, None), (403, 0)]
    hub.fetch(status=2)
    assert "nor in the cache" in hub.fetch(status=2, HF_HUB_OFFLINE="1")


def test_a_plan_downloads_neither_the_models_weights_nor_the_drafts(hub):
    assert "drafts in" in spillway("plan", NAME, "--draft", NAME, env=hub.environment()).stdout
    assert not list(hub.cache.rglob("*.safetensors"))


def test_a_named_cache_needs_no_home_folder(hub):
    homeless = dict(HOME="", XDG_CACHE_HOME="", HF_HOME="")
    assert "set HF_HOME" in hub.fetch(status=2, **homeless)
    assert_same_tensors(hub.fetch(HF_HUB_CACHE=str(hub.cache), **homeless), hub.tensors)


def test_a_busy_hub_is_asked_again(hub):
    hub.busy_for = 2
    assert_same_tensors(hub.fetch(), hub.tensors)


def test_a_server_that_ignores_ranges_still_gives_the_right_file(hub):
    hub.faults, hub.honours_ranges = [(200, 1000)], False
    assert_same_tensors(hub.fetch(), hub.tensors)


def test_processes_that_share_a_cache_download_each_file_once(hub, tmp_path):
    environment = os.environ | hub.environment()
    commands = [command("convert", NAME, "--output", tmp_path / name) for name in "abc"]
    runs = [subprocess.Popen(words, env=environment) for words in commands]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert hub.sent_once()


def test_the_last_whole_snapshot_serves_when_the_hub_does_not(hub):
    hub.fetch()
    hub.commit, hub.faults = "b" * 40, [(403, 0)]
    hub.files["model.safetensors"] += b" "
    hub.fetch(status=2)
    hub.private = True
    assert_same_tensors(hub.fetch(), hub.tensors)
    assert_same_tensors(hub.fetch(f"{NAME}@{'a' * 40}", HF_HUB_OFFLINE="1"), hub.tensors)


def test_a_missing_model_is_refused_by_name(hub):
    assert "no/such is neither a folder nor a model" in hub.fetch("no/such", status=2)
    assert "no model folder './no/such'" in hub.fetch("./no/such", status=2)


def test_what_the_server_says_cannot_name_a_path(hub):
    hub.etag = "../../outside"
    assert "no valid ETag" in hub.fetch(status=2)
    hub.commit = "../outside"
    assert "not a list of the model's files" in hub.fetch(status=2)
    assert not list(hub.folder.rglob("outside*"))
