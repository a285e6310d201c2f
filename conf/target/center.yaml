# x - mean
name: center
label: centring
_target_: uat_jax.targets.Center
