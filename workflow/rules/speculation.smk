# From prompts to the decision.


rule workload:
    """Freeze the prompts and their split by document."""
    input:
        needs("workload"),
    output:
        evidence("workload"),
    log:
        log_of("workload"),
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule verifier_gate:
    """SD-0: greedy speculation gives the tokens of `generate`."""
    input:
        needs("verifier_gate", reads=["workload"], gates=["same_model"]),
    output:
        evidence("verifier_gate"),
    log:
        log_of("verifier_gate"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule cost_table:
    """SD-1: time verify passes by rows, context and batch."""
    input:
        needs("cost_table", reads=["verifier_gate"]),
    output:
        evidence("cost_table"),
    log:
        log_of("cost_table"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule target_streams:
    """SD-1: record the target's outputs on the train and tune splits."""
    input:
        needs(
            "target_streams",
            reads=["workload", "verifier_gate", "stochastic_gate"],
        ),
    output:
        evidence("target_streams"),
    log:
        log_of("target_streams"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule draft_sweep:
    """SD-1: sweep the free drafters on the tune split, and freeze the predictions."""
    input:
        needs(
            "draft_sweep",
            reads=["workload", "verifier_gate", "cost_table", "target_streams", "stochastic_gate"],
        ),
    output:
        evidence("draft_sweep"),
    log:
        log_of("draft_sweep"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule baseline_timing:
    """SD-1: time the controls and finalists on the test split."""
    input:
        needs(
            "baseline_timing",
            reads=[
                "workload",
                "verifier_gate",
                "cost_table",
                "target_streams",
                "draft_sweep",
                "stochastic_gate",
            ],
        ),
    output:
        evidence("baseline_timing"),
    log:
        log_of("baseline_timing"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule lookup_baseline:
    """SD-1: speed-ups with intervals, overhead and break-even length."""
    input:
        needs(
            "lookup_baseline",
            reads=["workload", "cost_table", "target_streams", "draft_sweep", "baseline_timing"],
        ),
    output:
        evidence("lookup_baseline"),
    log:
        log_of("lookup_baseline"),
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule arm_sweep:
    """For a `subject` of your own: time its arms on the tune split, and choose one."""
    input:
        needs("arm_sweep", reads=["workload"]),
    output:
        evidence("arm_sweep"),
    log:
        log_of("arm_sweep"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule decision_timing:
    """Time the chosen arm on more test documents, until the verdict is settled."""
    input:
        needs(
            "decision_timing",
            reads=[
                "workload",
                "verifier_gate",
                "cost_table",
                "target_streams",
                "draft_sweep",
                "arm_sweep",
                "baseline_timing",
                "stochastic_gate",
            ],
        ),
    output:
        evidence("decision_timing"),
    log:
        log_of("decision_timing"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule load_check:
    """A short closed loop of `decision.clients`, with speculation off and on."""
    input:
        needs(
            "load_check",
            reads=[
                "workload",
                "verifier_gate",
                "cost_table",
                "target_streams",
                "draft_sweep",
                "arm_sweep",
                "stochastic_gate",
            ],
            gates=["lookup_baseline"],
        ),
    output:
        evidence("load_check"),
    log:
        log_of("load_check"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


localrules:
    serving_decision,


rule serving_decision:
    """Serve or not: for all the traffic, by stratum, and under load."""
    input:
        needs(
            "serving_decision",
            reads=[
                "workload",
                "draft_sweep",
                "lookup_baseline",
                "arm_sweep",
                "decision_timing",
                "load_check",
                "server_sweep",
                "server_timing",
                "server_load",
                "server_baseline",
            ],
        ),
    output:
        evidence("serving_decision"),
    log:
        log_of("serving_decision"),
    resources:
        **REQUESTS,
    shell:
        RUN_JOB_AND_SHOW_VERDICT


rule go_no_go:
    """The serving decision, and whether to train."""
    input:
        needs(
            "go_no_go",
            reads=["serving_decision", "drafter_pilot"],
        ),
    output:
        evidence("go_no_go"),
    log:
        log_of("go_no_go"),
    resources:
        **REQUESTS,
    shell:
        RUN_JOB
