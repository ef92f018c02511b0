# The next-concept model's prefix cache.


rule prefix_cache_gate:
    """PC-1: the cache changes no bit of the logits, and does the prefix work once."""
    input:
        needs("prefix_cache_gate"),
    output:
        evidence("prefix_cache_gate"),
    log:
        log_of("prefix_cache_gate"),
    priority: -1
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


if "prefix_cache_training" in plan.specs:

    rule prefix_cache_training:
        """PC-2: train the Sudoku checkpoint, unless the user gave one."""
        input:
            needs("prefix_cache_training", gates=["prefix_cache_gate"]),
        output:
            evidence("prefix_cache_training"),
        log:
            log_of("prefix_cache_training"),
        priority: -1
        threads: alone
        resources:
            **REQUESTS,
        shell:
            RUN_JOB


rule prefix_cache_timing:
    """PC-2: time and weigh whole requests, cached and uncached."""
    input:
        needs(
            "prefix_cache_timing",
            reads=["prefix_cache_training"],
            gates=["prefix_cache_gate"],
        ),
    output:
        evidence("prefix_cache_timing"),
    log:
        log_of("prefix_cache_timing"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule prefix_cache_quality:
    """PC-2: answer the same test boards on every path."""
    input:
        needs(
            "prefix_cache_quality",
            reads=["prefix_cache_training"],
            gates=["prefix_cache_gate"],
        ),
    output:
        evidence("prefix_cache_quality"),
    log:
        log_of("prefix_cache_quality"),
    threads: alone
    resources:
        **REQUESTS,
    shell:
        RUN_JOB


rule prefix_cache_bench:
    """PC-2: the measured trade-off, and whether to enable the cache."""
    input:
        needs(
            "prefix_cache_bench",
            reads=["prefix_cache_timing", "prefix_cache_quality"],
            gates=["prefix_cache_gate"],
        ),
    output:
        evidence("prefix_cache_bench"),
    log:
        log_of("prefix_cache_bench"),
    resources:
        **REQUESTS,
    shell:
        RUN_JOB
