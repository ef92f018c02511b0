# The report shows whatever evidence is current, and never causes any to be made.

REPORT = "{PYTHON:q} -m draftgate.pipeline.publish report {PLAN_FILE:q}" + FINISH


def shown_after(wildcards):
    freeze()
    stages = plan.stages_of(after) if (after := wildcards.get("after")) else []
    return [markers.of(stage) for stage in stages]


localrules:
    report,
    closing_report,


rule report:
    """HTML and Markdown of every stage that has current evidence."""
    input:
        shown_after,
    output:
        markers.report("now"),
    shell:
        REPORT


rule closing_report:
    """The same, once the stages of `all` or `protocol` have run."""
    input:
        shown_after,
    output:
        markers.report("{after,all|protocol}"),
    shell:
        REPORT
