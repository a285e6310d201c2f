# The gradient of the log density of the context, smoothed by a Gaussian
name: score
label: score
_target_: uat_jax.targets.Score
bandwidth: 0.5
