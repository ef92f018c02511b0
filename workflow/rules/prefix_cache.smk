# The next-concept model's prefix cache. What each job reads is declared in pipeline/catalog.


rule prefix_cache_gate:
    """PC-1: the cache changes no bit of the logits, and does the prefix work once."""
    input:
        needs("prefix_cache_gate"),
    output:
        markers.of("prefix_cache_gate"),
    threads: alone
    shell:
        JOB
