# A small transformer of the usual proportions.
defaults: [transformer, _self_]
name: ordinary
width: 32
heads: 4
key_dim: 8
value_dim: 8
mlp_dim: 128
activation: gelu
layer_norm: true
