"""The MLflow store that a release wrote for an engine study and a server study."""

from support.tracked import NOTE, PARENT, artifacts, client_of, runs_of

from draftgate.tracking.refresh import refresh_index


def by_id(root):
    return {run.info.run_id: run for run in runs_of(root)}


def test_every_run_keeps_its_id_its_parent_its_figures_and_its_files(released):
    before = by_id(released)
    refresh_index(released, include_private=False)
    after = by_id(released)
    assert len(before) == 29
    assert after.keys() == before.keys()
    for run_id, run in before.items():
        now = after[run_id]
        assert now.data.tags.get(PARENT) == run.data.tags.get(PARENT)
        assert now.data.params.items() >= run.data.params.items()
        assert (now.info.status, now.data.tags["state"]) == ("FINISHED", run.data.tags["state"])
        assert now.data.tags.get("serve") == run.data.tags.get("serve")
        assert now.data.metrics.items() >= run.data.metrics.items()
        files = {"study": {"pages/report.html"}, "arm": set()}
        assert artifacts(now).keys() >= files.get(run.data.tags["job"], {"evidence.json"})


def test_what_its_user_wrote_survives(released):
    client, before = client_of(released), by_id(released)
    for run_id, run in before.items():
        client.set_tag(run_id, NOTE, f"Ask Ops.\n\n{run.data.tags[NOTE]}\n\nThey said no.")
        client.set_tag(run_id, "ticket", "OPS-1")
    study = runs_of(released, "tags.job = 'study'")[0].info.run_id
    client.update_run(study, name="my best")
    client.log_metric(study, "dollars", 3.0)
    refresh_index(released, include_private=False)

    after = by_id(released)
    for tags in (after[run_id].data.tags for run_id in before):
        assert tags[NOTE].startswith("Ask Ops.\n\n")
        assert tags[NOTE].endswith("\n\nThey said no.")
        assert (tags[NOTE].count("<!-- /draftgate -->"), tags["ticket"]) == (1, "OPS-1")
    assert (after[study].info.run_name, after[study].data.metrics["dollars"]) == ("my best", 3.0)
