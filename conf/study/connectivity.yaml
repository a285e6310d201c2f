# lp_error against depth, above the floor that the reach of the pattern sets.
name: connectivity
_target_: experiments.studies.connectivity.Connectivity
p: 2
