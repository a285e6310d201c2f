# The figures of +exp=scaling.
name: scaling
_target_: experiments.studies.scaling.Scaling
parts: []
