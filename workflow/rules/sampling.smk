# Traffic as it really comes: sampled, and when it likes.


rule stochastic_gate:
    """SD-3: sampled speculation keeps the target's law."""
    input:
        needs("stochastic_gate"),
    output:
        markers.of("stochastic_gate"),
    threads: alone
    shell:
        JOB


rule serving_replay:
    """Replay each schedule of arrivals with speculation off and on."""
    input:
        needs("serving_replay"),
    output:
        markers.of("serving_replay"),
    priority: -1
    threads: alone
    shell:
        JOB


rule serving:
    """Latency, throughput and gain by load, and where speculation stops paying."""
    input:
        needs("serving"),
    output:
        markers.of("serving"),
    shell:
        JOB
