"""Request logs, and checkpoints whose template shows all that it is given."""

import contextlib
import json
import os
from unittest import mock

import pytest

from draftgate.evidence.view import Finished
from draftgate.pipeline import runner
from draftgate.pipeline.plan import Plan
from draftgate.targets.tiny import tiny_model, tiny_tokenizer

TEMPLATE = (
    "{% if tools %}[tools {{ tools | tojson }}]{% endif %}"
    "{% for m in messages %}[{{ m.role }} {{ m.content or '' }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}]{% endfor %}"
    "{% if add_generation_prompt %}[assistant "
    "{% if enable_thinking is defined %}<think>{{ '' if enable_thinking else '</think>' }}"
    "{% endif %}{% endif %}"
)
TOOLS = [{"type": "function", "function": {"name": "stock", "parameters": {"type": "object"}}}]
CALL = {"id": "k", "type": "function", "function": {"name": "stock", "arguments": '{"item": 4}'}}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


WITH_TOOL = [
    user("Any flour left?"),
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "k", "content": "two sacks"},
]


def write_log(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def checkpoint(folder, template=TEMPLATE, **config):
    model, tokenizer = tiny_model(), tiny_tokenizer()
    model.config.update(config)
    model.save_pretrained(folder)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


@contextlib.contextmanager
def in_process():
    """Jobs may run here: they take no lock on the machine, and leave the process as it was."""
    with (
        mock.patch.object(runner, "machine_lock", return_value=contextlib.nullcontext()),
        mock.patch("gc.freeze"),
        mock.patch.dict(os.environ),
    ):
        yield


@pytest.fixture
def run_jobs(tmp_path):
    """Runs a job of the tiny study, after all that it needs, in this process."""

    def run(job, *settings):
        plan = Plan(["experiment=tiny", f"results_dir={tmp_path / 'results'}", *settings])

        def finish(name):
            spec = plan.specs[name]
            if not plan.store().standing(name, spec.key).current:
                for earlier in (*spec.ingredients.upstream, *spec.gates):
                    finish(earlier)
                runner.run(spec, plan.root)

        finish(job)
        return Finished(plan.store().standing(job, plan.specs[job].key).folder)

    with in_process():
        yield run
