"""Hub names, against a stand-in for the Hub."""

import json
import os
import shutil
import subprocess

import huggingface_hub
import pytest
from checkpoints import assert_same_tensors, read_tensors, resave, run_arguments
from file_systems import file_system
from gates import preloading
from harness import command, spillway
from mock_hub import NAME, TOKEN, Hub

from bench.server import wait_for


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
    assert "chat_template.jinja" in hub.fetch(status=2, HF_HUB_OFFLINE="1")
    with pytest.raises(huggingface_hub.errors.EntryNotFoundError):  # which it records
        huggingface_hub.hf_hub_download(NAME, "chat_template.jinja", **options)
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


def test_a_killed_download_is_taken_over_by_the_next_run(hub, tmp_path):
    hub.faults = [(200, 1000), (503, 0), (503, 0), (503, 0)]
    words = command("convert", NAME, "--output", tmp_path / "out")
    with subprocess.Popen(words, env=os.environ | hub.environment()) as run:
        wait_for(lambda: len(hub.faults) < 3)
        run.kill()
    hub.faults = []
    assert_same_tensors(hub.fetch(), hub.tensors)
    assert hub.sent_once() and not list(hub.cache.rglob("*.incomplete"))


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


@pytest.mark.parametrize("home", ["~/hf", "$ROOT/hf", "${ROOT}/hf"])
def test_the_caches_path_is_expanded_as_huggingface_hub_does(hub, tmp_path, home):
    hub.fetch(HOME=str(tmp_path), ROOT=str(tmp_path), HF_HOME=home)
    assert list((tmp_path / "hf" / "hub").glob("models--*/snapshots/*/config.json"))


@pytest.mark.parametrize(
    "status, headers, min_wait",
    [(408, {}, 1), (429, {"Retry_After": 2}, 2), (429, {"RateLimit": '"api";r=0;t=2'}, 2)],
)
def test_a_busy_hub_is_asked_again_after_the_wait_that_it_names(hub, status, headers, min_wait):
    hub.busy = [(status, headers)]
    assert_same_tensors(hub.fetch(), hub.tensors)
    assert hub.request_times[1] - hub.request_times[0] >= min_wait


def test_a_wait_of_a_day_is_refused_with_its_length(hub):
    hub.busy = [(429, {"Retry_After": 86400})]
    assert "a wait of 86400 s" in hub.fetch(status=2)


def snapshot_of(hub):
    [snapshot] = hub.cache.glob("models--*/snapshots/*")
    return snapshot


@pytest.mark.parametrize("file", ["generation_config.json", "chat_template.jinja"])
def test_a_snapshot_that_never_fetched_a_default_is_refused_offline(hub, file):
    hub.files["chat_template.jinja"] = b"{{ messages[0].content }}"
    hub.fetch()
    (snapshot_of(hub) / file).unlink()
    assert f"neither holds {file}" in hub.fetch(status=2, HF_HUB_OFFLINE="1")
    hub.private = True
    assert f"neither holds {file}" in hub.fetch(status=2)
    hub.private = False
    hub.fetch()
    assert (snapshot_of(hub) / file).exists()


def test_files_that_a_model_never_had_are_recorded_as_absent(hub):
    del hub.files["generation_config.json"]
    hub.fetch()
    assert_same_tensors(hub.fetch(HF_HUB_OFFLINE="1"), hub.tensors)
    found = huggingface_hub.try_to_load_from_cache(NAME, "generation_config.json", hub.cache)
    assert found is huggingface_hub._CACHED_NO_EXIST


def test_the_file_list_that_hf_download_keeps_tells_what_is_absent(hub):
    hub.fetch()
    repository = snapshot_of(hub).parents[1]
    shutil.rmtree(repository / ".no_exist")
    (repository / "trees").mkdir()
    files = {name: {"size": len(data), "blob_id": "0"} for name, data in hub.files.items()}
    tree = json.dumps({"format_version": 1, "files": files})
    (repository / "trees" / f"{hub.commit}.json").write_text(tree)
    assert_same_tensors(hub.fetch(HF_HUB_OFFLINE="1"), hub.tensors)


def test_a_cached_gated_model_runs_without_an_optional_file_or_its_newest_commit(hub):
    hub.fetch()
    (snapshot_of(hub) / "vocab.json").unlink()
    hub.gated = True
    assert_same_tensors(hub.fetch(), hub.tensors)
    hub.commit = "b" * 40
    assert_same_tensors(hub.fetch(), hub.tensors)
    (snapshot_of(hub) / "generation_config.json").unlink()
    assert "HF_TOKEN" in hub.fetch(status=2)


def test_a_read_only_cache_serves_what_it_holds(hub, tmp_path):
    hub.fetch()
    (snapshot_of(hub) / "vocab.json").unlink()
    read_only = file_system(tmp_path, READ_ONLY=hub.cache)
    assert_same_tensors(hub.fetch(**read_only), hub.tensors)
    hub.commit = "b" * 40
    done = spillway("run", NAME, *run_arguments(), env=hub.environment(**read_only))
    assert "the cache is read-only" in done.stderr


def test_a_file_over_50_gb_is_asked_for_in_bounded_ranges(hub, tmp_path):
    hub.announced_size, hub.faults = 60 * 10**9, [(200, 1000), (403, 0)]
    hub.fetch(status=2, **file_system(tmp_path, ENDLESS_SPACE=1))
    assert hub.ranges == [f"bytes={start}-{start + (8 << 30) - 1}" for start in (0, 1000)]


def test_tekken_json_is_downloaded_and_converted(hub):
    hub.files["tekken.json"] = b"{}"
    hub.fetch()
    assert (hub.folder / "out-1" / "tekken.json").read_bytes() == b"{}"


def test_a_repository_with_an_adapter_is_refused_before_any_download(hub):
    hub.files["adapter_config.json"] = b"{}"
    assert "PEFT adapter" in hub.fetch(status=2)
    assert not hub.sent


def test_a_server_that_ignores_ranges_still_gives_the_right_file(hub):
    hub.faults, hub.honours_ranges = [(200, 1000)], False
    assert_same_tensors(hub.fetch(), hub.tensors)


@pytest.mark.parametrize("locks", [{}, {"LOCKS": "granted"}, {"LOCKS": "unavailable"}], ids=str)
def test_processes_that_share_a_cache_download_each_file_once(hub, tmp_path, gate_library, locks):
    environment = os.environ | hub.environment() | preloading(gate_library) | locks
    commands = [command("convert", NAME, "--output", tmp_path / name) for name in "abc"]
    runs = [subprocess.Popen(words, env=environment) for words in commands]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert hub.sent_once()


def test_a_download_is_on_the_disk_before_the_branch_names_it(hub, tmp_path, gate_library):
    log = tmp_path / "syncs"
    hub.fetch(**preloading(gate_library), SYNC_LOG=str(log))
    calls = [line.split(" ", 1) for line in log.read_text().splitlines()]
    renames = [index for index, (call, _) in enumerate(calls) if call == "rename"]
    for index in renames:
        assert calls[index + 1] == ["fsync", os.path.dirname(calls[index][1])]
    cached = [calls[index][1] for index in renames if str(hub.cache) in calls[index][1]]
    assert len(cached) == 2 * len(hub.files) + 1 and cached[-1].endswith("refs/main")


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
