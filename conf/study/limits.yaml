# The target's proven floor, and whether it is causal and identifiable.
name: limits
_target_: experiments.studies.limits.Limits
