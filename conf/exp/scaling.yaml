# @package _global_
# The open questions of Furuya, de Hoop and Peyré: which sizes the error depends on.
#   scripts/run +exp=scaling
defaults:
  - override /study: scaling

name: scaling
error_figures: false

model:
  depth: ${per_budget:1,4,8}

train:
  steps: ${per_budget:20,2000,100000}

eval:
  sizes: [32]

hydra:
  sweeper:
    params:
      case: depth,norms,mlp,heads,head_size,width,time_marginal
      seed: ${per_budget:0,0,'0,1,2'}

cases:
  depth:
    target: ${per_budget:standardize,'standardize,cdf','center,standardize,whiten,cdf,score,ridge,transport,random_transformer'}
    masked: false,true
    model.depth: ${per_budget:1,'1,2,4,8','1,2,4,8,16,32'}
  norms:
    masked: false,true
    model.depth: ${per_budget:1,8,32}
    study.parts: "[norms]"
  mlp:
    model.depth: ${per_budget:1,'2,4','2,4,8,16'}
    model.mlp_dim: ${per_budget:32,'8,32,128','8,32,128,512'}
  heads:
    data.dim: ${per_budget:1,'2,4','2,4,8'}
    model.heads: ${per_budget:1,'1,2,4','1,2,4,8,16'}
  head_size:
    data.dim: ${per_budget:1,2,4}
    model.heads: ${per_budget:1,'1,2','1,2,4'}
    model.key_dim: ${per_budget:1,'1,4','1,2,4,8'}
    model.value_dim: \${model.key_dim}
  width:
    model.width: ${per_budget:4,'1,2,4,8','1,2,3,4,8,16'}
  time_marginal:
    masked: true
    data.sigma: ${per_budget:0,'0,0.3','0,0.03,0.3'}
    data.unevenness: 0
    eval.sizes: ${per_budget:'[32]','[1024]','[4096]'}
    study.parts: "[time]"
