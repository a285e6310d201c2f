# lp_error by the model's and the target's group, above the floor of too much symmetry.
name: symmetry
_target_: experiments.studies.symmetry.Symmetry
p: 2
