# The certified bound of a compiled model, and the search of worst_case for any other.
name: depth
_target_: experiments.studies.depth.Depth
starts: 64
steps: 300
sigma: null
C: null

smoke:
  starts: 8
  steps: 20

paper:
  starts: 1024
  steps: 2000
