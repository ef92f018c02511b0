# From prompts to the decision. What each job reads is declared in pipeline/catalog.

VERDICT = "{PYTHON:q} -m draftgate.pipeline.publish verdict {PLAN_FILE:q}"


rule workload:
    """Freeze the prompts and their split by document."""
    input:
        needs("workload"),
    output:
        markers.of("workload"),
    shell:
        JOB


rule verifier_gate:
    """SD-0: greedy speculation gives the tokens of `generate`."""
    input:
        needs("verifier_gate"),
    output:
        markers.of("verifier_gate"),
    threads: alone
    shell:
        JOB


rule cost_table:
    """SD-1: time verify passes by rows, context and batch."""
    input:
        needs("cost_table"),
    output:
        markers.of("cost_table"),
    threads: alone
    shell:
        JOB


rule target_streams:
    """SD-1: record the target's outputs on the train and tune splits."""
    input:
        needs("target_streams"),
    output:
        markers.of("target_streams"),
    threads: alone
    shell:
        JOB


rule draft_sweep:
    """SD-1: sweep the free drafters on the tune split, and freeze the predictions."""
    input:
        needs("draft_sweep"),
    output:
        markers.of("draft_sweep"),
    threads: alone
    shell:
        JOB


rule baseline_timing:
    """SD-1: time the controls and finalists on the test split."""
    input:
        needs("baseline_timing"),
    output:
        markers.of("baseline_timing"),
    threads: alone
    shell:
        JOB


rule lookup_baseline:
    """SD-1: speed-ups with intervals, overhead and break-even length."""
    input:
        needs("lookup_baseline"),
    output:
        markers.of("lookup_baseline"),
    shell:
        JOB


rule decision_timing:
    """Time more documents in the strata that are not settled, within the budget."""
    input:
        needs("decision_timing"),
    output:
        markers.of("decision_timing"),
    threads: alone
    shell:
        JOB


rule load_check:
    """A short closed loop of `decision.clients`, with speculation off and on."""
    input:
        needs("load_check"),
    output:
        markers.of("load_check"),
    threads: alone
    shell:
        JOB


localrules:
    serving_decision,


rule serving_decision:
    """Serve or not: by stratum, and under load."""
    input:
        needs("serving_decision"),
    output:
        markers.of("serving_decision"),
    params:
        show=lambda wildcards: "true" if goes_on_after("serving_decision") else "false",
    shell:
        JOB + " && if {params.show}; then " + VERDICT + "; fi"


rule go_no_go:
    """The serving decision, and whether to train."""
    input:
        needs("go_no_go"),
    output:
        markers.of("go_no_go"),
    shell:
        JOB
