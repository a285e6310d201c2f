# (x - mean) / sqrt(variance + epsilon), per coordinate
name: standardize
label: standardize
_target_: uat_jax.targets.Standardize
epsilon: 0.05
