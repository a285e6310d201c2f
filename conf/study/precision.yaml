# The search of worst_case, drawn against the depth and the parameters.
name: precision
_target_: experiments.studies.precision.Precision
starts: 128
steps: 600
sigma: null
C: null

smoke:
  starts: 8
  steps: 20

paper:
  starts: 1024
  steps: 2000
