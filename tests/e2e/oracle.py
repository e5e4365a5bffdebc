"""What transformers answers to a batch row, and the placements that must all agree with it."""

import functools
import json
import os
import random

import torch
from harness import batch
from tiny_models import load_reference

# Runs every model on every placement, where a usual run shares the placements among the models.
EXHAUSTIVE = bool(os.environ.get("SPILLWAY_EXHAUSTIVE"))

SAME_NAMES = ("num_beams", "early_stopping", "no_repeat_ngram_size")
FLOATS = ("length_penalty", "repetition_penalty")
OTHER_NAMES = {
    "max_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "n": "num_return_sequences",
}


@functools.lru_cache(maxsize=2)
def reference(folder):
    torch.set_num_threads(1)
    return load_reference(folder)


def generate(folder, prompt, row, **options):
    """The `token_ids` of each of the row's answers."""
    options |= {name: row[name] for name in SAME_NAMES if name in row}
    options |= {name: float(row[name]) for name in FLOATS if name in row}
    options |= {theirs: row[ours] for ours, theirs in OTHER_NAMES.items() if ours in row}
    if "logit_bias" in row:
        options["sequence_bias"] = {(int(id),): float(x) for id, x in row["logit_bias"].items()}
    model, ids = reference(folder), torch.tensor([prompt])
    sequences = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **options)
    ends = model.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]

    def without_padding(tokens):
        end = next((at for at, token in enumerate(tokens) if token in ends), len(tokens))
        return tokens[: end + 1]

    start = 1 if model.config.is_encoder_decoder else len(prompt)
    return [without_padding(tokens) for tokens in sequences[:, start:].tolist()]


def logprobs(model, prompt, answer):
    """[answer tokens, vocabulary]: the distribution from which each of them was chosen."""
    with torch.no_grad():
        if model.config.is_encoder_decoder:
            fed = [model.generation_config.decoder_start_token_id, *answer[:-1]]
            logits = model(torch.tensor([prompt]), decoder_input_ids=torch.tensor([fed])).logits
        else:
            logits = model(torch.tensor([prompt + answer[:-1]])).logits
    return logits[0, -len(answer) :].float().log_softmax(-1)


def listed(output):
    return output if isinstance(output, list) else [output]


def token_ids(output):
    return [answer["token_ids"] for answer in listed(output)]


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def random_prompts(lengths, seed=0):
    """Token ids that stay clear of the special ones at both ends of the vocabulary."""
    rng = random.Random(seed)
    return [[rng.randrange(5, 200) for _ in range(length)] for length in lengths]


def variant(folder, target, *, tokenizer=True, config=None, generation=None):
    """A checkpoint with other settings. `generation=False` leaves generation_config.json out."""
    target.mkdir()
    for file in folder.iterdir():
        is_settings = file.name in ("config.json", "generation_config.json")
        if file.suffix == ".safetensors" or (tokenizer and not is_settings):
            (target / file.name).symlink_to(file)
    (target / "config.json").write_text(json.dumps(config_of(folder) | (config or {})))
    if generation is not False:
        settings = json.loads((folder / "generation_config.json").read_text())
        (target / "generation_config.json").write_text(json.dumps(settings | (generation or {})))
    return target


PLACEMENTS = [(ranks, tier) for ranks in (1, 2, 3) for tier in ("cpu", "disk")]


def run_placed(folder, rows, scratch, placement, *args, dtype="float32", **options):
    """Runs rows with the blocks shared among all the ranks, and every matrix on one tier."""
    ranks, tier = placement
    args = ("--dtype", dtype, "--return-token-ids", "--offload-dir", scratch / "offload", *args)
    device_map = scratch / "map.json"
    device_map.write_text(json.dumps(spread_map(folder, ranks, tier)))
    return batch(folder, rows, scratch, "--device-map", device_map, *args, ranks=ranks, **options)


@functools.cache
def layer_names(folder):
    """By stack, so that each rank gets a part of the encoder and a part of the decoder."""
    stacks = reference(folder).named_modules()
    return [
        [f"{name}.{index}" for index in range(len(stack))]
        for name, stack in stacks
        if name.split(".")[-1] in ("layers", "block", "h") and "vision_tower" not in name
    ]


def spread_map(folder, ranks, tier):
    places = {"": f"0/{tier}"}
    for turn, layers in enumerate(layer_names(folder)):
        for index, name in enumerate(layers):
            places[name] = f"{(index * ranks // len(layers) + turn) % ranks}/{tier}"
    return places
