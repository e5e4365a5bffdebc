"""The tiny models without tokenizers, which a GPU host may lack the packages to train."""

import functools
import tempfile
from pathlib import Path
from unittest import mock

import tiny_models

FOLDER = tempfile.TemporaryDirectory(prefix="spillway-bare-models-")


def vocabulary(recipe, _folder):
    settings = dict(vocab_size=333, bos_token_id=0, pad_token_id=1, eos_token_id=2)
    if recipe.model_type in ("t5", "mt5", "marian"):
        settings["decoder_start_token_id"] = 1
    elif recipe.model_type in ("m2m_100", "bart", "mbart"):
        settings["decoder_start_token_id"] = 2
    return settings | dict(forced_eos_token_id=None)


@functools.cache
def bare_model(name):
    folder = Path(FOLDER.name, name)
    with mock.patch.object(tiny_models, "write_vocabulary", vocabulary):
        tiny_models.write_model(name, folder)
    return folder
