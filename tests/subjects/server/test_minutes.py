"""`study.minutes`, once the gate has passed."""

import itertools

import pytest

from draftgate.study import load, timing

pytestmark = pytest.mark.slow

OPEN = ("workload.test_documents=40", "workload.shipped=[copy,edit]", "decision.min_speedup=1.0")


@pytest.fixture
def equal(study, serve):
    """Two equal servers, on which no verdict settles."""
    arm = serve()
    study.on(
        "openai", serve(), *OPEN, "statistics.confidence=0.99999", "decision.clients=null", arm=arm
    )
    return arm


def with_time_for(monkeypatch, requests):
    """Past the first look, each request takes one second."""
    monkeypatch.setattr(timing, "monotonic", itertools.count().__next__)
    monkeypatch.setattr(timing, "seconds_left", lambda job: requests + 0.5)


def test_more_time_keeps_what_was_timed_and_pays_for_the_look(study, equal, monkeypatch):
    with_time_for(monkeypatch, 5)
    first = study.run("server_timing")
    overall = first.manifest.summary["overall"]
    assert (overall["ended"], overall["documents"] < 40) == ("out of time", True)
    assert "study.minutes ended the timing" in overall["reason"]
    gate, earlier = study.evidence("server_gate").folder, first.frame("requests")

    with_time_for(monkeypatch, 10_000)
    equal.bodies.clear()
    second = study.run("server_timing", "study.minutes=30")
    requests = second.frame("requests")
    assert study.evidence("server_gate", "study.minutes=30").folder == gate
    assert requests[: len(earlier)].equals(earlier)
    assert requests["request"].is_unique
    assert set(requests["condition"]) == {"measured"}
    warm_up = 1 + 4
    assert len(equal.bodies) <= warm_up + (len(requests) - len(earlier)) / 2 + 2
    assert second.frame("sittings")["cut_short"].tolist() == [True, False]
    assert len(requests) == 2 * 80


def test_the_load_test_shrinks_to_the_time_that_is_left(study, serve, command, monkeypatch):
    monkeypatch.setattr(load, "seconds_left", lambda job: 0.0)
    study.on("vllm", f"{command} --step-ms 1", "decision.schedules=4", arm=f"{command} --spec")
    served = study.run("server_load").frame("served").query("speculation")
    assert served.groupby("level").size().to_dict() == {4: 8}
