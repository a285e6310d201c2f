# The marginal CDFs of the context, smoothed by a Gaussian
name: cdf
label: smoothed CDF
_target_: uat_jax.targets.SmoothedCDF
bandwidth: 0.25
