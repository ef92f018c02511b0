# draftgate run --profile slurm threads=N machine=LABEL
# Each rule's threads, runtime, mem_mb, gpu and --exclusive come from pipeline/resources.py.
executor: slurm
jobs: 16
local-cores: 1
latency-wait: 60
slurm-init-seconds-before-status-checks: 10

# To adapt it, copy this folder and pass the copy's path.
# slurm-status-command: squeue  # Where Slurm keeps no accounts, and so sacct knows no job.
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition
#   mem_mb: 64000
# set-resources:
#   baseline_timing:
#     runtime: 600
