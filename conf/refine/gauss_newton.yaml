# Training by Gauss–Newton steps. docs/configuration.md#refinement explains each key.
name: gauss_newton
required: true
first_order: true
steps: null
batch_size: 128
starts: 5
grow_from: null
domain_share: null
domain_below: 1.0e-3
tokens: null
max_parameters: 20000

smoke:
  batch_size: 16
  starts: 1

paper:
  batch_size: 512
  starts: 16
