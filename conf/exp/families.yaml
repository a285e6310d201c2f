# @package _global_
# Each family's group, depth and verdict, and its error on a target with its symmetry.
#   scripts/run +exp=families
defaults:
  - override /target: matched
  - override /data: sequences
  - override /model: softmax
  - override /optimizer: adam  # It compiles much faster than SOAP, and these runs are short.
  - override /study: families

name: families
error_figures: false

train:
  tokens: ${per_budget:6,6,16}
  steps: ${per_budget:20,1000,50000}

eval:
  sizes: ['${train.tokens}']
  contexts: ${per_budget:20480,20480,262144}
  tokens: 16777216
  w2_contexts: 4

hydra:
  sweeper:
    params:
      model: ${per_budget:longformer,'softmax,rbf,performer,exp_sum,polynomial,relu,skyformer,nystrom,linformer,longformer,bigbird,dihedral,cyclic,convolution','softmax,rbf,performer,exp_sum,polynomial,relu,skyformer,nystrom,linformer,longformer,bigbird,dihedral,cyclic,convolution'}
      model.depth: ${per_budget:1,'1,2','1,2,4,8,16'}
      seed: ${per_budget:0,0,'0,1,2,3,4'}
