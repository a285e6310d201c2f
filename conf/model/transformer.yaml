# The size of the theorems. With d inputs and d' outputs, null means a width of d + 3d' and d' heads.
name: transformer
_target_: uat_jax.MeasureTransformer
depth: 4
width: null
heads: null
key_dim: 1
value_dim: 1
mlp_dim: 32
activation: silu
layer_norm: false
method: auto
