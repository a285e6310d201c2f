# @package _global_
# Continuity in the Wasserstein distance, of the model and of its target.
#   scripts/run +exp=continuity
defaults:
  - override /study: continuity

name: continuity
queries: domain
error_figures: false

train:
  steps: ${per_budget:20,3000,100000}

eval:
  sizes: [32]

hydra:
  sweeper:
    params:
      case: local,dimension
      masked: false,true

cases:
  local:
    model.depth: ${per_budget:1,4,8}
    seed: ${per_budget:0,'0,1','0,1,2,3,4'}
  dimension:
    study.parts: "[dimension]"
    study.pairs: ${per_budget:4,64,1024}
    train.steps: ${per_budget:20,1000,100000}
    data.dim: ${per_budget:1,'1,3,6','1,2,4,8,16'}
    model.depth: ${per_budget:1,2,4}
    seed: ${per_budget:0,0,'0,1,2'}
