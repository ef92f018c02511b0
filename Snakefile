# snakemake --cores 2 [TARGET] --config set="KEY=VALUE ..."


include: "workflow/rules/common.smk"
include: "workflow/rules/speculation.smk"
include: "workflow/rules/server.smk"
include: "workflow/rules/sampling.smk"
include: "workflow/rules/prefix_cache.smk"
include: "workflow/rules/pilot.smk"
include: "workflow/rules/report.smk"


rule all:
    """The decision and its report."""
    default_target: True
    input:
        [markers.of(stage) for stage in plan.stages_of("all")],
        markers.report("all"),


rule protocol:
    """Every stage."""
    input:
        [markers.of(stage) for stage in plan.stages_of("protocol")],
        markers.report("protocol"),
