# @package _global_
# The proof as a compiler: its transformer beside trained ones, and as a start for training.
#   scripts/run +exp=construction
defaults:
  - override /study: construction

name: construction
error_figures: false

train:
  steps: ${per_budget:20,2000,100000}

eval:
  sizes: [32]

hydra:
  sweeper:
    params:
      masked: false,true
      model.depth: ${per_budget:1,'2,4,8,16','2,4,8,16,32,64'}
      train.init: random,construction
      seed: ${per_budget:0,0,'0,1,2'}
