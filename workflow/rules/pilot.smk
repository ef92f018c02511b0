# SD-2: the drafter pilot. Each shard and each arm is a job of its own.
# A priority below 0, here and in the other files, lets the serving decision come first.


def bases_first(wildcards):
    """The plan's limits must not be used up by variants, whose names hold a `_`."""
    return -2 if "_" in wildcards.part else -1


rule pilot_plan:
    """Enter only if the baseline leaves room, and freeze the plan."""
    input:
        needs("pilot_plan"),
    output:
        markers.of("pilot_plan"),
    shell:
        JOB


rule teacher_shard:
    """The frozen target's tokens, features and top logits."""
    input:
        needs("teacher_shard.{part}"),
    output:
        markers.pattern("teacher_shard"),
    priority: -1
    threads: alone
    shell:
        JOB


rule rollout_shard:
    """The same, on histories that hold the base NCM's drafts."""
    input:
        needs("rollout_shard.{part}"),
    output:
        markers.pattern("rollout_shard"),
    priority: bases_first
    threads: alone
    shell:
        JOB


rule train_codec:
    """The NCM's codec, and its held-out reconstruction."""
    input:
        needs("train_codec.{part}"),
    output:
        markers.pattern("train_codec"),
    priority: bases_first
    threads: alone
    shell:
        JOB


rule train_drafter:
    """One arm, picked by acceptance on the tune split."""
    input:
        needs("train_drafter.{part}"),
    output:
        markers.pattern("train_drafter"),
    priority: bases_first
    threads: alone
    shell:
        JOB


rule pilot_sweep:
    """Try the candidates on the tune split, and freeze the predictions."""
    input:
        needs("pilot_sweep"),
    output:
        markers.of("pilot_sweep"),
    threads: alone
    shell:
        JOB


rule pilot_timing:
    """Time the candidates beside the free drafters on the test split."""
    input:
        needs("pilot_timing"),
    output:
        markers.of("pilot_timing"),
    threads: alone
    shell:
        JOB


rule pilot_quality:
    """Acceptance by depth, latent accuracy and standalone text."""
    input:
        needs("pilot_quality"),
    output:
        markers.of("pilot_quality"),
    threads: alone
    shell:
        JOB


rule drafter_pilot:
    """The gain over the best free drafter, and its cost."""
    input:
        needs("drafter_pilot"),
    output:
        markers.of("drafter_pilot"),
    shell:
        JOB
