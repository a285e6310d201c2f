# @package _global_
# What Cheng, Lin, Shen and Li leave open, each as a sweep around softmax attention.
#   scripts/run +exp=open_cases
defaults:
  - override /target: standardize
  - override /data: sequences
  - override /model: softmax
  - override /optimizer: adam  # It compiles much faster than SOAP, and these runs are short.
  - override /study: open_cases

name: open_cases
error_figures: false

train:
  tokens: 8
  steps: ${per_budget:20,1500,50000}

eval:
  sizes: ['${train.tokens}']
  contexts: ${per_budget:20480,20480,262144}
  tokens: 16777216
  w2_contexts: 4

hydra:
  sweeper:
    params:
      case: layer_norm,relu,heads,experts,length,causal
      model.depth: ${per_budget:1,'1,2','1,2,4,8'}
      seed: ${per_budget:0,0,'0,1,2,3,4'}

cases:
  layer_norm:
    model.layer_norm: ${per_budget:'false','false,true','false,true'}
  relu:
    model: ${per_budget:softmax,'softmax,relu','softmax,relu'}
  heads:
    model.heads: ${per_budget:2,'1,2,4','1,2,4,8'}
  experts:
    model.experts: ${per_budget:1,'1,4','1,2,4,8'}
  length:
    data.min_tokens: ${per_budget:2,'2,8','2,8'}
    model.depth: ${per_budget:1,2,8}
    eval.sizes: ${per_budget:'[8]','[2,4,8,16]','[2,4,8,16,32,64]'}
  causal:
    masked: ${per_budget:'false','false,true','false,true'}
