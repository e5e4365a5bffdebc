"""Every command that the README shows, as typed, starting with the install from a git URL."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT

from bench.server import Server

BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
COMMANDS = [line.split("#")[0].strip() for line in "".join(BLOCKS).replace("\\\n", "").splitlines()]
(INSTALL,) = [command for command in COMMANDS if command.startswith("git clone")]
RUNNING_NOW = "./dev test"

# A folder beats a Hub name, which lets tiny models stand in for those that need a cluster.
STAND_INS = {"facebook/m2m100-12B-last-ckpt": "m2m100", "Qwen/Qwen2.5-32B-Instruct": "qwen2"}
INPUTS = {
    "en.txt": "Good morning.\n\nThank you.\n",
    "fr.txt": "Bonjour.\n\nMerci.\n",
    "hosts": "localhost slots=4\n",
}


def shell(command, folder, env):
    done = subprocess.run(["bash", "-c", command], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """The environment of a new user who has installed Spillway, and shares our downloads."""
    home = tmp_path_factory.mktemp("home")
    strict = "SPILLWAY_WERROR:BOOL=true" in (ROOT / "build" / "CMakeCache.txt").read_text()
    env = {"XDG_CACHE_HOME": str(Path.home() / ".cache"), **os.environ}
    env |= {"HOME": str(home), "XDG_STATE_HOME": str(home), "URL": ROOT.as_uri()}
    env["CI"] = str(strict).lower()  # with our flags, every object is in the compiler's cache
    env["PATH"] = f"{home}/.local/bin{os.pathsep}{env['PATH']}"
    # As root, or with more ranks than cores, under Open MPI 4 or 5.
    env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    env |= {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
    env |= {"PRTE_MCA_hwloc_default_binding_policy": "none"}
    shell(INSTALL, home, env)
    yield env
    shutil.rmtree(home)


@pytest.mark.parametrize("command", [c for c in COMMANDS if c not in (INSTALL, RUNNING_NOW)])
def test_the_command_works(user, tiny_model, tmp_path, monkeypatch, command):
    for name, text in INPUTS.items():
        (tmp_path / name).write_text(text)
    for name, stand_in in STAND_INS.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).symlink_to(tiny_model(stand_in))
    words = shlex.split(command)
    if command == "./dev demo":
        printed = shell(command, Path(user["HOME"]) / "spillway", user)
        assert "rank 1" in printed and "disk" in printed and "chocolat" in printed
    elif "serve" in words:
        monkeypatch.chdir(tmp_path)
        with Server(words, user).wait_until_ready() as server:
            assert len(server.get("/health")["ranks"]) == 4
    elif "batch" in words:
        shell(command, tmp_path, user)
        lines = (tmp_path / words[words.index("--output") + 1]).read_text().split("\n")
        assert [bool(line) for line in lines] == [True, False, True, False]
    else:
        assert shell(command, tmp_path, user).strip()
