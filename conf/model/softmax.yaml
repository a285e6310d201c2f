# The kernel exp(<q, k> / sqrt(key_dim)). The other families of docs/families.md share these sizes.
name: softmax
_target_: experiments.models.softmax
depth: 2
width: 16
heads: 2
key_dim: 4
value_dim: 4
mlp_dim: 32
activation: silu
layer_norm: false
extra_mlps: 0
experts: 1
active_experts: null
