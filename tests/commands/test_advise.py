import json

import pandas as pd
import pytest

from draftgate.cli import main

COSTS = "rows,verify_ms,draft_ms\n1,10,\n2,11,1\n3,12,2\n4,13,3\n5,14,4\n"


@pytest.fixture
def advise(tmp_path, capsys):
    def run(rounds, costs=COSTS, *flags):
        paths = []
        for name, content in (("rounds", rounds), ("costs", costs)):
            paths += [f"--{name}", str(path := tmp_path / name)]
            if isinstance(content, str):
                path.write_text(content)
            else:
                content.to_parquet(path)
        status = main(["advise", *paths, "--json", *flags])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


def as_csv(counts):
    lines = [f"{drafted},{accepted}\n" * count for (drafted, accepted), count in counts.items()]
    return "drafted,accepted\n" + "".join(lines)


def test_ungated_chains_give_their_hit_rate_and_tokens_per_pass(advise):
    # 181 chains of four, of which 136, 86, 63 and 53 survive to each depth.
    found = advise(as_csv({(4, 0): 45, (4, 1): 50, (4, 2): 23, (4, 3): 10, (4, 4): 53}))
    assert (round(found["hit_rate"], 4), round(found["tokens_per_pass"], 2)) == (0.4669, 2.87)
    assert found["survival"] == pytest.approx([136 / 181, 86 / 181, 63 / 181, 53 / 181])
    assert found["break_even_accepted"] == pytest.approx(0.8)
    assert found["predicted_speedup"] == pytest.approx(519 / 181 / 1.8)
    assert (found["label"], found["best_max_draft"]) == ("prediction", 3)


def test_gated_chains_give_their_hit_rate_and_tokens_per_pass(advise):
    found = advise(as_csv({(1, 0): 60, (1, 1): 204, (2, 1): 2, (2, 2): 9, (3, 3): 2}))
    assert (round(found["hit_rate"], 4), round(found["tokens_per_pass"], 2)) == (0.7877, 1.83)


def test_the_best_cap_is_shorter_when_deep_drafts_fail_and_zero_when_all_do(advise):
    assert advise(as_csv({(4, 1): 10}))["best_max_draft"] == 1
    assert advise(as_csv({(4, 0): 10}))["best_max_draft"] == 0


def test_a_spreadsheet_s_export_reads_like_the_clean_file(advise):
    clean = advise("drafted,accepted\n1,1\n1,0\n", "rows,verify_ms\n1,10.5\n2,11.25\n")
    saved = "\ufeffMy GPU\r\n\r\nRows;Verify ms\r\n1;10,5\r\n;\r\n2;11,25\r\n"
    assert advise('{"drafted": 1, "accepted": 1}\n{"drafted": 1, "accepted": 0}\n', saved) == clean


def test_arms_batches_and_warm_ups_are_never_pooled(advise):
    rounds = pd.DataFrame(
        {
            "arm": ["a", "b", "b"],
            "condition": ["measured", "measured", "warmup"],
            "drafted": [1, 1, 1],
            "accepted": [0, 1, 0],
        }
    )
    costs = pd.DataFrame({"batch": [1, 1, 4, 4], "rows": [1, 2, 1, 2], "verify_ms": [1, 1, 2, 8]})
    assert advise(rounds, costs)["predicted_speedup"] == 2
    assert advise(rounds, costs, "--arm", "a")["predicted_speedup"] == 1


def test_the_control_side_of_a_serving_replay_is_left_out(advise):
    sides = {"speculation": [False, True, True], "level": [1, 1, 4]}
    found = advise(pd.DataFrame(sides | {"drafted": [0, 1, 1], "accepted": [0, 1, 1]}))
    assert found["tokens_per_pass"] == 2
    assert found["notes"] == ["the rounds of all load levels are pooled"]


def test_a_column_that_would_change_the_answer_is_not_passed_over_in_silence(advise):
    costs = "rows,verify_ms,size,gpu\n1,10,1,a\n2,14,1,a\n1,20,32,a\n2,80,32,a\n"
    pooled, counted, _ = advise("drafted,accepted,count\n1,0,900\n1,1,1\n", costs)["notes"]
    assert pooled.endswith("though they differ in size")
    assert "count is not read" in counted


@pytest.mark.parametrize(
    ("rounds", "costs", "message"),
    [
        ("drafted,accepted\n2,1\n1,2\n", COSTS, "line 3: more tokens were accepted"),
        ("drafted,accepted\n2,x\n", COSTS, "line 2: accepted is 'x'"),
        ("drafted,accepted\n2.5,1\n", COSTS, "not a whole number"),
        ("drafted,accepted\n", COSTS, "holds no rows"),
        ("proposed,accepted\n1,1\n", COSTS, "columns drafted and accepted"),
        ("drafted,accepted\n8,1\n", COSTS, "measure rows=9"),
        ("drafted,accepted\n1,1\n", "rows,verify_ms\n2,5\n", "rows=1"),
        ("drafted,accepted\n1,1\n", "rows,verify_ms\n1,0\n2,5\n", "above 0"),
        ("drafted,accepted\n1,1\n", "rows;verify_ms\n1;1,250\n2;5\n", "'1,250'"),
    ],
)
def test_bad_measurements_are_refused_with_their_cause(advise, rounds, costs, message):
    assert message in advise(rounds, costs)


METRICS = """\
# HELP {0}:spec_decode_num_drafts_total Drafts.
# TYPE {0}:spec_decode_num_drafts_total counter
{0}:spec_decode_num_drafts_total{{engine="0"}} 60.0
{0}:spec_decode_num_drafts_total{{engine="1"}} 40.0
{0}:spec_decode_num_draft_tokens_total 300
{0}:spec_decode_num_accepted_tokens_total 150
{0}:spec_decode_num_accepted_tokens_per_pos_total{{position="0"}} 70
{0}:spec_decode_num_accepted_tokens_per_pos_total{{position="1"}} 50
{0}:spec_decode_num_accepted_tokens_per_pos_total{{position="2"}} 30
"""


def from_metrics(page, tmp_path, capsys):
    (tmp_path / "metrics").write_text(page)
    (tmp_path / "costs").write_text(COSTS)
    files = ["--metrics", str(tmp_path / "metrics"), "--costs", str(tmp_path / "costs")]
    status = main(["advise", *files, "--json"])
    out, err = capsys.readouterr()
    return err if status else json.loads(out)


@pytest.mark.parametrize(
    "page",
    [
        METRICS.format("vllm")
        + "vllm:generation_tokens_total 310\nvllm:request_success_total 10\n",
        METRICS.format("llamacpp") + "llamacpp:tokens_predicted_total 300\n",
    ],
)
def test_a_servers_counters_give_what_its_rounds_would(advise, page, tmp_path, capsys):
    expected = advise(as_csv({(0, 0): 50, (3, 0): 30, (3, 1): 20, (3, 2): 20, (3, 3): 30}))
    assert from_metrics(page, tmp_path, capsys) | {"notes": []} == expected


@pytest.mark.parametrize(
    ("page", "said"),
    [
        ("<html>Not Found</html>", "is not the text of a server's /metrics"),
        ("vllm:generation_tokens_total 9\n", "counts no drafts by position"),
        (METRICS.format("v").replace("} 50", "} 90") + "v:generation_tokens 300\n", "contradict"),
    ],
)
def test_counters_that_cannot_be_used_are_refused(page, said, tmp_path, capsys):
    assert said in from_metrics(page, tmp_path, capsys)
