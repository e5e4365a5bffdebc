"""Help, refusals and `spillway run`."""

import json
import re
import shutil
import socket
import subprocess

import pytest
from harness import batch, command, spillway

SHORT = ("--max-tokens", 8, "--temperature", 0)


def errors(done):
    return re.findall(r"^spillway: error: (.*)", done.stderr, re.MULTILINE)


def answer(model, *args, **options):
    """What `run` gives, with the ids of the prompt that it ran."""
    done = spillway("run", model, *SHORT, "--return-token-ids", *args, **options)
    return json.loads(done.stdout)["output"]


@pytest.mark.parametrize("name", ["run", "batch", "serve", "plan", "doctor", "convert"])
def test_every_command_has_help_with_an_example(name):
    assert re.search(rf"^  {name} ", spillway("--help").stdout, re.MULTILINE)
    assert f"spillway {name}" in spillway(name, "--help").stdout.split("Examples:")[1]


def test_the_version_names_the_libraries_once():
    done = spillway("--version", ranks=2)
    lines = r"spillway \S+\nlibtorch \S+\n.*MPI.*\n.*CUDA.*\nCPU kernels: \S+\n"
    assert re.fullmatch(lines, done.stdout)


def test_mpi_is_not_started_without_a_launcher(tiny_model):
    spillway("run", tiny_model("gpt2"), "Hello", *SHORT, env={"OMPI_MCA_pml": "no-such-thing"})


@pytest.mark.parametrize(
    "words, cause",
    [
        ([], "name a command"),
        (["rnu", "model"], "did you mean 'run'?"),
        (["run"], "MODEL is required"),
        (["run", "model", "two", "words"], "unexpected 'words'"),
        (["run", "model", "--max-tokns=3"], "did you mean '--max-tokens'?"),
        (["batch", "model", "--inptu", "a", "--output", "b"], "did you mean '--input'?"),
        (["run", "model", "--lora", "x"], "there is no option --lora; see"),
        (["serve", "model", "--chat"], "there is no option --chat; see"),
        (["run", "model", "--raw", "--chat"], "excludes"),
        (["run", "model", "--raw", "--system", "x"], "excludes"),
        (["run", "model", "--system", "\udcff"], "UTF-8"),
        (["--threads", 2, "run", "model"], "--threads must follow a command"),
        (["run", "model", "--threads", 0], "--threads"),
        (["run", "model", "--dtype", "int8"], "bfloat16"),
        (["run", "model", "--max-tokens", "many"], "max_tokens"),
        (["run", "model", "--top-p", 7], "top_p"),
        (["run", "model", "--temperature", "nan"], "temperature"),
        (["run", "model", "--stop", "\udcff"], "UTF-8"),
        (["serve", "model", "--port", 70000], "--port"),
    ],
)
def test_a_bad_command_line_is_refused_with_its_cause(words, cause):
    done = spillway(*words, status=2)
    assert cause in errors(done)[0] and done.stdout == ""


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("fault", ["option", "missing", "architecture", "budget", "prompt"])
def test_a_refusal_is_one_message_from_one_rank(tiny_model, tmp_path, fault, ranks):
    (tmp_path / "config.json").write_text('{"model_type": "abacus"}')
    model = tiny_model("gpt2")
    words, cause = {
        "option": ([model, "Hello", "--colour"], "--colour"),
        "missing": ([tmp_path / "absent", "Hello"], "absent"),
        "architecture": ([tmp_path, "Hello"], "abacus"),
        "budget": ([model, "Hello", "--max-memory", "cpu=10KiB"], "at least"),
        "prompt": ([model, "Hello there. " * 300], "256"),
    }[fault]
    done = spillway("run", *words, ranks=ranks, status=2)
    (message,) = errors(done)
    assert cause in done.stderr and not message.startswith("rank") and done.stdout == ""


@pytest.mark.parametrize("fault", ["short file", "other model"])
def test_a_fault_on_one_rank_names_it(tiny_model, tmp_path, fault):
    good, bad = tiny_model("gpt2"), tiny_model("gpt2-odd")
    if fault == "short file":
        bad = shutil.copytree(good, tmp_path / "model", copy_function=shutil.copyfile)
        weights = bad / "model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-100])
    third = ["-np", "1", *command("run", bad, "Hello")]
    done = spillway("run", good, "Hello", ":", *third, ranks=2, status=2)
    (message,) = errors(done)
    assert message.startswith("rank 2 on ") and str(bad) in done.stderr


@pytest.mark.parametrize("ranks, beams", [(1, 1), (1, 3), (3, 1)])
def test_run_prints_the_text_that_batch_gives(tiny_model, tmp_path, ranks, beams):
    model, flags = tiny_model("llama"), (*SHORT, "--num-beams", beams, "--dtype", "float32")
    (row,) = batch(model, [{"prompt": "The train is late."}], tmp_path, *flags)
    done = spillway("run", model, "--raw", *flags, ranks=ranks, stdin="The train is late.\n")
    assert row["text"] and done.stdout == row["text"].replace("\r", "\n") + "\n"


def test_the_first_words_come_long_before_the_last():
    words = command("run", "openai-community/gpt2", "Once", "--max-tokens", 1000, "--ignore-eos")
    # Unlike a pipe, this keeps the writes apart however late they are read.
    ours, stdout = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, subprocess.Popen(words, stdout=stdout) as run:
        stdout.close()
        first = ours.recv(1 << 16)
        run.kill()
    assert 0 < len(first) < 1000


def test_standard_input_as_people_save_it_is_the_clean_prompt(tiny_model):
    model = tiny_model("gpt2")
    assert answer(model, stdin="\ufeffOne.\r\nTwo.\r\n") == answer(model, "One.\nTwo.")
    assert "no prompt" in spillway("run", model, status=2).stderr


def test_a_base_model_gets_its_chat_template_only_when_asked(tiny_model):
    model = tiny_model("qwen2")
    chat = answer(model, "--chat", 'Say "hi"')
    messages = json.dumps([{"role": "user", "content": 'Say "hi"'}])
    assert chat == answer(model, "--messages", messages)
    assert len(answer(model, 'Say "hi"')["prompt_token_ids"]) < len(chat["prompt_token_ids"])


def test_flags_are_the_request_fields(tiny_model, tmp_path):
    model = tiny_model("m2m100")
    fields = {"source_lang": "fr", "target_lang": "de", "temperature": 0.5, "seed": 7, "n": 2}
    fields |= {"max_tokens": 6, "ignore_eos": True, "logit_bias": {"9": 2}, "logprobs": 1}
    (expected,) = batch(model, [{"prompt": "-1 degré", **fields}], tmp_path)
    flags = ["--from", "fr", "--to", "de", "--temperature", ".5", "--seed", 7, "--n", 2]
    flags += ["--max-tokens=6", "--ignore-eos", "--logit-bias", '{"9": 2}', "--logprobs", 1]
    assert json.loads(spillway("run", model, *flags, "--", "-1 degré").stdout)["output"] == expected


def test_stop_texts_are_taken_as_typed(tiny_model):
    model = tiny_model("llama")
    text = answer(model, "Hello")["text"]
    stop = text[len(text) // 2 :]
    flags = ["--stop", "[INST]", f"--stop={stop}", "--stop", "[a,b,c,d,e]", "--stop", "1234567"]
    assert answer(model, *flags, "Hello")["text"] == text[: text.index(stop)]


def test_token_ids_need_no_tokenizer(tiny_model, tmp_path):
    for name in ("config.json", "model.safetensors"):
        shutil.copy(tiny_model("gpt2") / name, tmp_path)
    done = spillway("run", tmp_path, "--prompt", "[5, 6, 7]", *SHORT)
    expected = answer(tiny_model("gpt2"), "--prompt", "[5, 6, 7]")
    assert json.loads(done.stdout)["output"]["token_ids"] == expected["token_ids"]


def test_a_cut_prompt_or_answer_is_announced(tiny_model):
    done = spillway("run", tiny_model("gpt2"), "Hello there. " * 300, "--truncate", "--ignore-eos")
    assert "the prompt was cut" in done.stderr and "the answer was cut" in done.stderr


def test_an_answer_that_cannot_be_written_is_a_failure(tiny_model):
    with open("/dev/full", "w") as full:
        words = command("run", tiny_model("gpt2"), "Hello", *SHORT)
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left" in errors(done)[0]
