# An MLP that never sees the context.
name: mlp
_target_: uat_jax.ContextFreeMLP
hidden_dim: 32
hidden_layers: 2
activation: silu
