# The context, smoothed by a Matérn kernel, which has only two continuous derivatives
name: matern
label: Matérn density
_target_: uat_jax.targets.MaternDensity
bandwidth: 0.5
