# The entropic transport map to evenly spread atoms
name: transport
label: entropic transport map
_target_: uat_jax.targets.EntropicMap
epsilon: 0.5
atoms: 16
