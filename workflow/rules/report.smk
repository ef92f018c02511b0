# The report shows whatever evidence is current, and never causes any to be made.

REPORT = "{PYTHON:q} -m draftgate.pipeline.publish report {OVERRIDES} && touch {output:q}"


localrules:
    report,
    closing_report,


rule report:
    """HTML and Markdown of every stage that has current evidence."""
    output:
        markers.report("now"),
    shell:
        REPORT


rule closing_report:
    """The same, once the stages of `all` or `protocol` have run."""
    input:
        lambda wildcards: [
            markers.of(stage) for stage in (["go_no_go"] if wildcards.after == "all" else STAGES)
        ],
    output:
        markers.report("{after,all|protocol}"),
    shell:
        REPORT
