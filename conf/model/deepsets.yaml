# An MLP of the query and of the mean of learned features.
name: deepsets
_target_: uat_jax.DeepSets
hidden_dim: 32
hidden_layers: 2
activation: silu
