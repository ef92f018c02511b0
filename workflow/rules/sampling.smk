# Traffic as it really comes: sampled, and when it likes.


rule stochastic_gate:
    """SD-3: sampled speculation keeps the target's law."""
    input:
        needs("stochastic_gate", reads=["workload", "verifier_gate"]),
    output:
        evidence("stochastic_gate"),
    log:
        log_of("stochastic_gate"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule serving_replay:
    """Replay each schedule of arrivals with speculation off and on."""
    input:
        needs(
            "serving_replay",
            reads=[
                "workload",
                "verifier_gate",
                "cost_table",
                "target_streams",
                "draft_sweep",
                "stochastic_gate",
            ],
            gates=["lookup_baseline"],
        ),
    output:
        evidence("serving_replay"),
    log:
        log_of("serving_replay"),
    priority: -1
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule serving:
    """Latency, throughput and gain by load, and where speculation stops paying."""
    input:
        needs("serving", reads=["serving_replay"]),
    output:
        evidence("serving"),
    log:
        log_of("serving"),
    resources:
        **REQUESTS,
    shell:
        RUN_JOB
