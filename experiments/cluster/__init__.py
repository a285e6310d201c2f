"""Carries a sweep's jobs out in other processes: on this machine, or under Slurm."""
