# The stages of a server study. They start and stop the servers, and lead to `serving_decision`.


rule server_gate:
    """Each speculative server gives the ordinary one's tokens, or differs only by rounding."""
    input:
        needs("server_gate", reads=["workload"]),
    output:
        evidence("server_gate"),
    log:
        log_of("server_gate"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule server_sweep:
    """Time the arms that passed on the tune split, and choose one."""
    input:
        needs("server_sweep", reads=["workload", "server_gate"]),
    output:
        evidence("server_sweep"),
    log:
        log_of("server_sweep"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule server_timing:
    """Time that arm against the ordinary server on the test split."""
    input:
        needs("server_timing", reads=["workload", "server_gate", "server_sweep"]),
    output:
        evidence("server_timing"),
    log:
        log_of("server_timing"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule server_load:
    """The same, in closed loops of several clients."""
    input:
        needs(
            "server_load",
            reads=["workload", "server_gate", "server_sweep", "server_timing"],
        ),
    output:
        evidence("server_load"),
    log:
        log_of("server_load"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule server_baseline:
    """Speed-ups with intervals, latencies, acceptance, and the load at which the gain ends."""
    input:
        needs(
            "server_baseline",
            reads=["workload", "server_gate", "server_sweep", "server_timing", "server_load"],
        ),
    output:
        evidence("server_baseline"),
    log:
        log_of("server_baseline"),
    resources:
        **REQUESTS,
    shell:
        RUN_JOB
