# @package _global_
# One mixing layer, followed by more and more feed-forward layers.
#   scripts/run +exp=one_layer
defaults:
  - override /target: standardize
  - override /data: sequences
  - override /model: softmax
  - override /optimizer: adam  # It compiles much faster than SOAP, and these runs are short.
  - override /study: one_layer

name: one_layer
error_figures: false

model:
  depth: 1

train:
  tokens: ${per_budget:6,6,16}
  steps: ${per_budget:20,2000,50000}

eval:
  sizes: ['${train.tokens}']
  contexts: ${per_budget:20480,20480,262144}
  tokens: 16777216
  w2_contexts: 4

hydra:
  sweeper:
    params:
      target: ${per_budget:standardize,'standardize,equivariant','standardize,equivariant'}
      model: ${per_budget:rbf,softmax,'softmax,rbf,performer,skyformer'}
      model.extra_mlps: ${per_budget:1,'0,1,3,7','0,1,3,7,15,31'}
      seed: ${per_budget:0,0,'0,1,2,3,4'}
