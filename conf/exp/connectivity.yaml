# @package _global_
# Sparse patterns on a target that needs the farthest token: a floor holds until the hop count.
#   scripts/run +exp=connectivity
defaults:
  - override /target: farthest
  - override /data: sequences
  - override /model: softmax
  - override /optimizer: adam  # It compiles much faster than SOAP, and these runs are short.
  - override /study: connectivity

name: connectivity
error_figures: false

train:
  tokens: ${per_budget:6,5,8}
  steps: ${per_budget:20,1500,50000}

eval:
  sizes: ['${train.tokens}']
  contexts: ${per_budget:20480,20480,262144}
  tokens: 16777216
  w2_contexts: 4

hydra:
  sweeper:
    params:
      model: ${per_budget:dihedral,'dihedral,longformer,cyclic','dihedral,longformer,cyclic,bigbird'}
      model.depth: ${per_budget:1,'1,2,3,4','1,2,3,4,5,6,7,8,10'}
      seed: ${per_budget:0,0,'0,1,2,3,4'}
