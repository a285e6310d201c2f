# A job array on Slurm, with one GPU for each job.
defaults:
  - slurm
  - _self_

gpus_per_node: 1
cpus_per_task: 4
mem_gb: 32
