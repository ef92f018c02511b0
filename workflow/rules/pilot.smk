# SD-2: the drafter pilot. Each shard and each arm is a job of its own.
# A priority below 0, here and in the other files, lets the serving decision come first.


rule pilot_plan:
    """Enter only if the baseline leaves room, and freeze the plan."""
    input:
        needs(
            "pilot_plan",
            reads=["draft_sweep", "serving_decision"],
            gates=["lookup_baseline", "prefix_cache_gate"],
        ),
    output:
        evidence("pilot_plan"),
    log:
        log_of("pilot_plan"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule teacher_shard:
    """The frozen target's tokens, features and top logits."""
    input:
        needs(
            "teacher_shard.{part}",
            reads=["workload"],
            gates=["verifier_gate", "pilot_plan"],
        ),
    output:
        evidence("teacher_shard.{part}"),
    log:
        log_of("teacher_shard.{part}"),
    priority: -1
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule rollout_shard:
    """The same, on histories that hold the base NCM's drafts."""
    input:
        needs(
            "rollout_shard.{part}",
            reads=["workload", "train_drafter"],
            gates=["verifier_gate", "pilot_plan"],
        ),
    output:
        evidence("rollout_shard.{part}"),
    log:
        log_of("rollout_shard.{part}"),
    priority: bases_first
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule train_codec:
    """The NCM's codec, and its held-out reconstruction."""
    input:
        needs(
            "train_codec.{part}",
            reads=["teacher_shard"],
            gates=["verifier_gate", "pilot_plan"],
        ),
    output:
        evidence("train_codec.{part}"),
    log:
        log_of("train_codec.{part}"),
    priority: bases_first
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule train_drafter:
    """One arm, picked by acceptance on the tune split."""
    input:
        needs(
            "train_drafter.{part}",
            reads=["teacher_shard", "train_codec", "rollout_shard"],
            gates=["verifier_gate", "pilot_plan"],
        ),
    output:
        evidence("train_drafter.{part}"),
    log:
        log_of("train_drafter.{part}"),
    priority: bases_first
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule pilot_sweep:
    """Try the candidates on the tune split, and freeze the predictions."""
    input:
        needs(
            "pilot_sweep",
            reads=[
                "workload",
                "verifier_gate",
                "cost_table",
                "target_streams",
                "teacher_shard",
                "train_drafter",
                "stochastic_gate",
            ],
            gates=["pilot_plan"],
        ),
    output:
        evidence("pilot_sweep"),
    log:
        log_of("pilot_sweep"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule pilot_timing:
    """Time the candidates beside the free drafters on the test split."""
    input:
        needs(
            "pilot_timing",
            reads=[
                "workload",
                "verifier_gate",
                "cost_table",
                "target_streams",
                "draft_sweep",
                "teacher_shard",
                "train_drafter",
                "pilot_sweep",
                "stochastic_gate",
            ],
            gates=["pilot_plan"],
        ),
    output:
        evidence("pilot_timing"),
    log:
        log_of("pilot_timing"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule pilot_quality:
    """Acceptance by depth, latent accuracy and standalone text."""
    input:
        needs(
            "pilot_quality",
            reads=["workload", "verifier_gate", "teacher_shard", "train_drafter"],
            gates=["pilot_plan"],
        ),
    output:
        evidence("pilot_quality"),
    log:
        log_of("pilot_quality"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule drafter_pilot:
    """The gain over the best free drafter, and its cost."""
    input:
        needs(
            "drafter_pilot",
            reads=[
                "cost_table",
                "draft_sweep",
                "pilot_plan",
                "teacher_shard",
                "train_drafter",
                "train_codec",
                "pilot_sweep",
                "pilot_timing",
                "pilot_quality",
                "rollout_shard",
                "head_export",
                "head_sweep",
                "head_gate",
                "head_timing",
            ],
        ),
    output:
        evidence("drafter_pilot"),
    log:
        log_of("drafter_pilot"),
    resources:
        **REQUESTS,
    shell:
        RUN_JOB
