# snakemake --cores 2 [TARGET] --config set="KEY=VALUE ..."


include: "workflow/rules/common.smk"
include: "workflow/rules/speculation.smk"
include: "workflow/rules/sampling.smk"
include: "workflow/rules/prefix_cache.smk"
include: "workflow/rules/pilot.smk"
include: "workflow/rules/report.smk"


rule all:
    """The decision and its report."""
    default_target: True
    input:
        markers.of("go_no_go"),
        markers.report("all"),


rule protocol:
    """Every stage."""
    input:
        [markers.of(stage) for stage in STAGES],
        markers.report("protocol"),
