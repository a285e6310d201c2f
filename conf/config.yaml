# The defaults of every experiment. docs/configuration.md explains each key.
defaults:
  - _self_
  - target: standardize
  - data: generated
  - model: transformer
  - optimizer: soap
  - budget: default
  - logger: none
  - cluster: local

name: run
output_dir: outputs/${name}
seed: 0
masked: false
queries: atoms
baselines: []
accelerator: ${oc.env:UAT_JAX_ACCELERATOR,any}
x64: false
precision: highest

train:
  tokens: 32
  checkpoint_seconds: 300

eval:
  seed: 0
  queries: ${queries}
  w2_method: exact
  max_own_size: 4096
