# lp_error against depth, and its floor where one is known.
name: lp_error
_target_: experiments.studies.lp_error.LpError
p: 2
