from types import SimpleNamespace

from draftgate import load_target
from draftgate.backends.protocol import Query
from draftgate.drafters.recipe import Recipe
from draftgate.subjects.engine import calibration


def test_it_decodes_train_prompts_whose_outputs_the_ngrams_have_not_counted(monkeypatch):
    decoded, left_out = [], []

    def prompt(split, at):
        name, tokens = f"{split}-{at}", [5, 6, at, 5, 6]
        return SimpleNamespace(
            prompt_id=name,
            document=name,
            stratum="all",
            tokens=tokens,
            query=lambda *_: decoded.append(name) or Query(tokens, 12),
        )

    def responses(job, without):
        left_out.extend(without)
        return [[5, 6, 7]]

    recipe = Recipe(factory="draftgate.drafters.auto.Auto", responses=[[5, 6, 8]])
    monkeypatch.setattr(
        calibration, "prompts_of", lambda _, split: [prompt(split, at) for at in range(6)]
    )
    monkeypatch.setattr(calibration, "ngram_responses", responses)
    monkeypatch.setattr(calibration, "uncalibrated_recipes", lambda _: {"auto": (recipe, [4])})
    rows = []
    job = SimpleNamespace(
        settings=lambda _: SimpleNamespace(decoding=None, seed=0),
        in_shards=lambda tables, items, work: rows.extend(work(items[0])[tables[0]]),
    )
    calibration.calibrate_free(job, load_target("builtin:tiny"))
    assert {row.source for row in rows} == {"suffix", "recycling", "ngram", "pooled"}
    assert len(decoded) == 3
    assert all(name.startswith("train") for name in decoded)
    assert sorted(left_out) == sorted(decoded)
