# The change of the output with the context.
name: continuity
_target_: experiments.studies.continuity.Continuity
parts: [modulus, lipschitz, regularity]
pairs: 128
centres: 4
radius: 0.2
steps: 40
sizes: [16, 64, 256, 1024]
speeds: [0, 1, 2, 4, 8]
sigmas: [0.003, 0.03, 0.3]

smoke:
  pairs: 4
  centres: 1
  steps: 4
  sizes: [8, 32]
  speeds: [0, 2]
  sigmas: [0.1]

paper:
  pairs: 1024
  centres: 32
  steps: 100
  sizes: [16, 64, 256, 1024, 4096]
