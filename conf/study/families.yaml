# lp_error, and the checker's verdict on each family.
name: families
_target_: experiments.studies.families.Families
p: 2
