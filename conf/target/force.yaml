# The gradient of the kernel density: each atom attracts the query
name: force
label: mean-field force
_target_: uat_jax.targets.MeanFieldForce
bandwidth: 0.5
