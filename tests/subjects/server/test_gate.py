"""The gate's four outcomes, on stand-ins."""

from types import SimpleNamespace

import pytest

from draftgate.backends.protocol import Query
from draftgate.backends.servers.answers import UNSEEN, Progress
from draftgate.errors import ConfigError, ServerError
from draftgate.subjects.server.audit.tokens import TokenAudit

FLAWS = {
    "swap": "has a regret of 3.00 nats",
    "overrun": "for a budget of",
    "short": "ended before the ordinary server's end",
    "past_eos": "went on after the ordinary server's end",
    "past_stop": "runs past the stop string",
}


def reasons(gate):
    return {row.arm: row.reason for row in gate.records("arms")}


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_each_arm_gets_its_outcome_and_each_fault_its_cause(study, serve, dialect):
    arms = {flaw: serve("--spec", "--flaw", flaw) for flaw in [*FLAWS, "rounding"]}
    arms |= {"exact": serve("--spec", "--incremental"), "plain": serve()}
    gate = study.on(dialect, serve(), **arms).run("server_gate")
    assert gate.manifest.summary["arms"] == dict.fromkeys(FLAWS, "fault") | {
        "rounding": "rounding",
        "exact": "identical",
        "plain": "no_drafts",
    }
    breaches = gate.frame("checks").groupby("arm")["breach"].agg(" ".join)
    assert [flaw for flaw, cause in FLAWS.items() if cause not in breaches[flaw]] == []
    assert gate.manifest.summary["noise"] == pytest.approx(0.002)
    assert set(gate.frame("checks")["case"]) >= {
        *("budget of 1", "an EOS", "a stop string", "shortest prompt"),
        *("streamed", "cancelled", "concurrent", "after other requests"),
    }
    assert set(gate.frame("mismatches")["arm"]) == {*FLAWS, "rounding"}
    first = gate.frame("mismatches").query("arm == 'swap'").iloc[0]
    assert first["expected_text"][first["position"]] != first["actual_text"][first["position"]]
    assert gate.manifest.outputs["mismatches.parquet"].private


def test_a_fault_behind_a_rounding_difference_is_found(study, serve, monkeypatch):
    from support import standin

    late, honest = serve("--spec", "--flaw", "rounding"), standin.Standin.blocks

    def blocks(server, prompt, *rest):
        """Wrong only in its last token, and only once it has left the ordinary output."""
        history, left = list(prompt), False
        for tokens, shown, reason in honest(server, prompt, *rest):
            for token in tokens:
                left |= token != next(iter(standin.scores_after(history)))
                history.append(token)
            if server is late and reason and left:
                tokens[-1] = 48
            yield tokens, shown, reason

    monkeypatch.setattr(standin.Standin, "blocks", blocks)
    gate = study.on("vllm", serve(), late=late).run("server_gate")
    assert gate.manifest.summary["arms"] == {"late": "fault"}
    found = gate.frame("mismatches")
    assert list(found["near_tie"][:1]) == [True]
    assert not found["near_tie"].all()


@pytest.mark.slow
def test_plain_openai_judges_by_text_and_by_scores_where_it_has_them(study, serve):
    arms = {
        flaw: serve("--spec", "--flaw", flaw) for flaw in ("swap", "rounding", "overrun", "none")
    }
    ordinary = serve()
    gate = study.on("openai", ordinary, **arms).run("server_gate")
    expected = {"swap": "fault", "rounding": "rounding", "overrun": "fault", "none": "identical"}
    assert gate.manifest.summary["arms"] == expected

    ordinary.asked.no_scores = True
    gate = study.run("server_gate", "seed=1")
    found = gate.manifest.summary["arms"]
    assert (found["none"], found["overrun"]) == ("identical", "fault")
    assert {found["swap"], found["rounding"]} <= {"fault", "cannot_tell"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ordinary", "arm", "said"),
    [
        ([], [], "no arm is left to time. same: no_drafts"),
        (["--flaw", "unsteady"], ["--spec"], "cannot tell: the ordinary server does not repeat"),
        (["--noise", "1.5"], ["--spec"], "cannot tell: the ordinary server's own noise"),
        (["--spec"], ["--spec"], "the ordinary server drafts too"),
    ],
)
def test_the_gate_fails_and_nothing_is_timed(study, serve, ordinary, arm, said):
    found = study.on("vllm", serve(*ordinary), same=serve(*arm)).run().manifest
    assert (found.job, found.verdict) == ("server_gate", "failed")
    assert said in found.reason


@pytest.mark.slow
def test_sampled_draws_show_an_arm_that_accepts_every_draft(study, serve):
    arms = {"exact": serve("--spec"), "eager": serve("--spec", "--flaw", "eager")}
    study.on("sglang", serve(), "decoding.temperature=1.5", "server.gate.draws=60", **arms)
    gate = study.run("server_gate")
    assert gate.manifest.summary["arms"] == {"exact": "identical", "eager": "fault"}
    assert reasons(gate)["eager"].startswith(
        ("its sampled outputs take the likeliest token more", "its sampled outputs take likelier")
    )
    assert 0.02 < gate.manifest.summary["law"]["detectable"] < 0.2
    assert not any("seed" in body for body in arms["exact"].bodies)  # It would slow one side.


@pytest.mark.slow
@pytest.mark.parametrize(("dialect", "salt"), [("vllm", "cache_salt"), ("sglang", "extra_key")])
def test_requests_of_ids_override_the_sampling_defaults_and_share_no_cache(
    study, serve, dialect, salt
):
    arm = serve("--spec")
    study.on(dialect, serve(), arm=arm).run("server_gate")
    of_ids = [body for body in arm.bodies if "messages" not in body]
    assert len({body[salt] for body in of_ids}) == len(of_ids) > 10
    neutral = {"temperature": 0, "top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
    assert all(neutral.items() <= body.get("sampling_params", body).items() for body in of_ids)


def test_a_server_that_counts_no_tokens_is_refused(study, serve):
    with pytest.raises(ServerError, match="`arm` reports no `usage`"):
        study.on("openai", serve(), arm=serve("--spec", "--flaw", "uncounted")).run()


def test_a_local_tokenizer_must_be_the_servers(study, serve):
    study.on("vllm", serve(), "server.local_tokenizer=true", arm=serve("--spec"))
    with pytest.raises(ConfigError, match="tokenizer is not the server's"):
        study.run()


class Counting:
    """An ordinary server that counts up from the prompt's end, nearly as happy to add 10."""

    def scores(self, prefix, cached):
        return {prefix[-1] + 1: -0.5, prefix[-1] + 10: -0.51, 0: -9.0}

    def continuation(self, query):
        return Progress(
            [query.prompt[-1] + 1 + at for at in range(query.max_new_tokens)], reason="length"
        )


@pytest.mark.parametrize(
    ("streamed", "whole", "identity"),
    [
        ([1, UNSEEN, 12, 13], [1, 2, 12, 13], "near_tie"),
        ([1, UNSEEN, 77, 78], [1, 2, 77, 78], "mismatch"),
        ([1, UNSEEN, 77, 78], [1, 2, 3, 4], "unpaired"),
    ],
)
def test_an_output_that_differs_after_a_hidden_token_is_asked_for_again(streamed, whole, identity):
    def said(tokens):
        return Progress(tokens, str(tokens[-1]), "length")

    arm = SimpleNamespace(exchange=lambda query, options: SimpleNamespace(seen=said(whole)))
    referee = TokenAudit(Counting, limit=0.05)
    found = referee.judge_stream(
        Query([0], 4), said(streamed), said([1, UNSEEN, 3, 4]), lambda: arm
    )
    assert found.identity == identity
