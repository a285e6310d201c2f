# Outside the theorems: the mean time of the visible tokens
name: timestamp
label: mean time
_target_: uat_jax.targets.MeanTime
