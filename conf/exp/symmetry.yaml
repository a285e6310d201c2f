# @package _global_
# Models of each symmetry on targets of each. Too much symmetry hits a floor.
#   scripts/run +exp=symmetry
defaults:
  - override /target: equivariant
  - override /data: sequences
  - override /model: softmax
  - override /optimizer: adam  # It compiles much faster than SOAP, and these runs are short.
  - override /study: symmetry

name: symmetry
error_figures: false

model:
  depth: ${per_budget:1,2,8}

train:
  tokens: ${per_budget:5,5,8}
  steps: ${per_budget:20,1500,50000}

eval:
  sizes: ['${train.tokens}']
  contexts: ${per_budget:20480,20480,262144}
  tokens: 16777216
  w2_contexts: 4

hydra:
  sweeper:
    params:
      case: ${per_budget:'S_n,C_n','S_n,D_n,C_n,none','S_n,D_n,C_n,none'}
      target.group: ${per_budget:cyclic,'symmetric,dihedral,cyclic,trivial','symmetric,dihedral,cyclic,trivial'}
      seed: ${per_budget:0,0,'0,1,2,3,4'}

# At these windows and depths every token hears of every other.
cases:
  S_n:
    model: softmax
  D_n:
    model: dihedral
  C_n:
    model: convolution
    model.window: 2
  none:
    model: linformer
    model.rank: ${train.tokens}
