# In a server study, these take the place of `pilot_sweep` and `pilot_timing`.


rule same_model:
    """Nothing shows target.model to be another model than the server's."""
    input:
        needs(
            "same_model",
            reads=["workload"],
        ),
    output:
        evidence("same_model"),
    log:
        log_of("same_model"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule head_export:
    """The head and those of its curve, in the server's own format."""
    input:
        needs(
            "head_export",
            reads=["train_drafter"],
            gates=["pilot_plan"],
        ),
    output:
        evidence("head_export"),
    log:
        log_of("head_export"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule head_sweep:
    """Choose how the server drafts with it, on the tune split."""
    input:
        needs(
            "head_sweep",
            reads=["workload", "server_gate", "serving_decision", "head_export"],
            gates=["pilot_plan"],
        ),
    output:
        evidence("head_sweep"),
    log:
        log_of("head_sweep"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule head_gate:
    """With it, the server gives the ordinary one's tokens, or differs only by rounding."""
    input:
        needs(
            "head_gate",
            reads=["workload", "server_gate", "serving_decision", "head_export", "head_sweep"],
            gates=["pilot_plan"],
        ),
    output:
        evidence("head_gate"),
    log:
        log_of("head_gate"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule head_timing:
    """Time it beside the server's best free arm on the test split."""
    input:
        needs(
            "head_timing",
            reads=[
                "workload",
                "server_gate",
                "serving_decision",
                "head_export",
                "head_sweep",
                "head_gate",
            ],
            gates=["pilot_plan"],
        ),
    output:
        evidence("head_timing"),
    log:
        log_of("head_timing"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB
