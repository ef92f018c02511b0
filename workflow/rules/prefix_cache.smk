# The next-concept model's prefix cache. What each job reads is declared in pipeline/catalog.


rule prefix_cache_gate:
    """PC-1: the cache changes no bit of the logits, and does the prefix work once."""
    input:
        needs("prefix_cache_gate"),
    output:
        markers.of("prefix_cache_gate"),
    priority: -1
    threads: alone
    shell:
        JOB


if "prefix_cache_training" in plan.specs:

    rule prefix_cache_training:
        """PC-2: train the Sudoku checkpoint, unless the user gave one."""
        input:
            needs("prefix_cache_training"),
        output:
            markers.of("prefix_cache_training"),
        priority: -1
        threads: alone
        shell:
            JOB


rule prefix_cache_timing:
    """PC-2: time and weigh whole requests, cached and uncached."""
    input:
        needs("prefix_cache_timing"),
    output:
        markers.of("prefix_cache_timing"),
    threads: alone
    shell:
        JOB


rule prefix_cache_quality:
    """PC-2: answer the same test boards on every path."""
    input:
        needs("prefix_cache_quality"),
    output:
        markers.of("prefix_cache_quality"),
    threads: alone
    shell:
        JOB


rule prefix_cache_bench:
    """PC-2: the measured trade-off, and whether to enable the cache."""
    input:
        needs("prefix_cache_bench"),
    output:
        markers.of("prefix_cache_bench"),
    shell:
        JOB
