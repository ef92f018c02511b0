# snakemake --cores 2 [TARGET] [--configfile study.yaml] [--config set="KEY=VALUE ..."]


include: "workflow/rules/common.smk"
include: "workflow/rules/speculation.smk"
include: "workflow/rules/server.smk"
include: "workflow/rules/sampling.smk"
include: "workflow/rules/prefix_cache.smk"
include: "workflow/rules/pilot.smk"
include: "workflow/rules/served_pilot.smk"
include: "workflow/rules/report.smk"


rule all:
    """The decision and its report."""
    default_target: True
    input:
        stages(plan.stages_of("all")),
        outputs.report,


rule protocol:
    """Every stage."""
    input:
        stages(plan.stages_of("protocol")),
        outputs.report,
