"""The test of sampled outputs, at the gate's default size, on a toy model with lookup drafts."""

from dataclasses import asdict, replace

import pandas as pd
import pytest
from support.requests import user
from support.talker import Habits, Writer, chat_event

from draftgate.backends.servers.replies import Completion
from draftgate.settings.load import load_config
from draftgate.stats.leanings import leaning_faults
from draftgate.subjects.server.audit.figures import figures
from draftgate.subjects.server.gate.verdict import JOBS
from draftgate.workloads.requests import LoggedRequest, Route

pytestmark = pytest.mark.slow


def drawn(request, seed, **habits):
    body = request.body | {"seed": seed, "logprobs": True, "top_logprobs": 20}
    writer, reply = Writer(Habits(length=99, pass_ms=0, **habits), body), Completion()
    list(writer.passes())
    reply.read(Route.CHAT, next(chat_event(writer, writer.channels(), 0, False)))
    return reply


def caught(flaw, studies, *, paired):
    gate, count = load_config([]).server.gate, 0
    for study in range(studies):
        rows = []
        for draw in range(gate.draws):
            body = {"messages": [user(f"{study} {draw % 4}")], "max_tokens": gate.max_new_tokens}
            request, seed = LoggedRequest(Route.CHAT, body), f"{study} {draw}"
            own = drawn(request, seed if paired else f"other {seed}", spec=True, flaw=flaw)
            pair = replace(figures(request, own, drawn(request, seed)), alpha=gate.alpha / JOBS)
            key = {"arm": "arm", "prompt_id": draw % 4, "draw": draw, "loaded": bool(draw % 2)}
            rows.append(key | asdict(pair))
        count += bool(leaning_faults(pd.DataFrame(rows)))
    return count


@pytest.mark.parametrize("paired", [True, False])
def test_an_arm_that_accepts_a_quarter_too_eagerly_is_caught_nine_times_in_ten(paired):
    assert caught("eager", 10, paired=paired) >= 9


def test_an_exact_arm_is_not():
    assert caught("", 20, paired=False) == 0
