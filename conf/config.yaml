# The defaults of every experiment. docs/configuration.md explains each key.
defaults:
  - _self_
  - target: standardize
  - data: generated
  - model: transformer
  - optimizer: soap
  - refine: none
  - study: none
  - budget: default
  - logger: none
  - cluster: local

name: run
output_dir: outputs/${name}
seed: 0
masked: false
queries: atoms
append_time: false
baselines: [auto]  # auto stands for those of a labelled file
case: null
error_figures: true
figures: {}
accelerator: ${oc.env:UAT_JAX_ACCELERATOR,any}
x64: false
precision: highest

budget:
  factor: 1  # multiplies the steps of training and of refinement

train:
  tokens: 32
  checkpoint_seconds: 300
  adversarial: false
  init: random
  keep_unseen: null
  loss: auto  # cross_entropy for classes, and else rmse
  parts: 1

eval:
  seed: 0
  queries: ${queries}
  w2_method: exact
  max_own_size: 4096

select:
  keys: []
  metric: rel_rmse
  trials: 20
  seed: 0

adversary:
  every: 100
  starts: 64
  steps: 60
  memory: 8
  share: 0.5
  power: 4

construction:
  factors: 4
  scale: 0.3
  contexts: 1024
  starts: 3
  steps: 80

smoke:
  adversary:
    starts: 8
    steps: 5
  construction:
    contexts: 32
    starts: 1
    steps: 10

paper:
  adversary:
    starts: 512
    steps: 100
  construction:
    contexts: 16384
    starts: 8
    steps: 400
