"""Where a sweep's jobs are carried out: on this machine, or under Slurm."""
