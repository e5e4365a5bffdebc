"""Servers for the HTTP tests."""

import json

import httpx
import openai
from harness import command
from long_job import paused

from bench.server import Server


class TestedServer(Server):
    __test__ = False

    def __init__(self, model, state_dir, *args, ranks=2, env=None):
        # Left to itself, the planner keeps a tiny model on one rank.
        placing = () if "--plan" in args else ("--device-map", "balanced", "--dtype", "float32")
        options = ("--state-dir", state_dir, *placing)
        # However long a test stalls a rank for.
        env = {"SPILLWAY_RANK_TIMEOUT": "3600", **(env or {})}
        super().__init__(command("serve", model, *options, *args, ranks=ranks), env)
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=self.key or "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def complete(self, prompt, **fields):
        """The first choice's text."""
        reply = self.http.post("/v1/completions", json={"prompt": prompt, **fields})
        assert reply.status_code == 200, reply.text
        return reply.json()["choices"][0]["text"]

    def start_batch(self, bodies):
        """Row N has the custom_id "N"."""
        row = {"method": "POST", "url": "/v1/completions"}
        lines = [json.dumps({"custom_id": str(i), **row, "body": b}) for i, b in enumerate(bodies)]
        return self.start_batch_file("\n".join(lines).encode())

    def start_batch_file(self, contents):
        file = self.openai.files.create(file=("in.jsonl", contents), purpose="batch")
        return self.openai.batches.create(
            input_file_id=file.id, endpoint="/v1/completions", completion_window="24h"
        )

    def stalled(self):
        """While the last rank is paused no request can finish, however small the model."""
        return paused(self.ranks()[-1].pid)


def serve(model, state_dir, *args, **options):
    return TestedServer(model, state_dir, *args, **options).wait_until_ready()
