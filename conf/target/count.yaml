# Outside the theorems: the number of visible tokens, divided by scale
name: count
label: token count
_target_: uat_jax.targets.TokenCount
scale: 32
