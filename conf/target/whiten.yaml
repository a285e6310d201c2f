# (covariance + epsilon I)^(-1/2) (x - mean)
name: whiten
label: whitening
_target_: uat_jax.targets.Whiten
default_dim: 2
epsilon: 0.05
