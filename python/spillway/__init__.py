"""Runs Hugging Face models that fit no single device, by driving the program `spillway`."""

from spillway._commands import batch, plan
from spillway._errors import Error, Refused, RowsFailed
from spillway._llm import LLM
from spillway._outputs import Chunk, Output, Usage

__all__ = ["LLM", "Chunk", "Error", "Output", "Refused", "RowsFailed", "Usage", "batch", "plan"]
