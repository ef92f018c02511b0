# The stages of a server study. They start and stop the servers, and lead to `serving_decision`.


rule server_gate:
    """Each speculative server gives the ordinary one's tokens, or differs only by rounding."""
    input:
        needs("server_gate"),
    output:
        markers.of("server_gate"),
    threads: alone
    shell:
        JOB


rule server_sweep:
    """Time the arms that passed on the tune split, and choose one."""
    input:
        needs("server_sweep"),
    output:
        markers.of("server_sweep"),
    threads: alone
    shell:
        JOB


rule server_timing:
    """Time that arm against the ordinary server on the test split."""
    input:
        needs("server_timing"),
    output:
        markers.of("server_timing"),
    threads: alone
    shell:
        JOB


rule server_load:
    """The same, in closed loops of several clients."""
    input:
        needs("server_load"),
    output:
        markers.of("server_load"),
    threads: alone
    shell:
        JOB


rule server_baseline:
    """Speed-ups with intervals, latencies, acceptance, and the load at which the gain ends."""
    input:
        needs("server_baseline"),
    output:
        markers.of("server_baseline"),
    shell:
        JOB
