# The context, smoothed by a Gaussian kernel whose peak is 1
name: density
label: kernel density
_target_: uat_jax.targets.KernelDensity
bandwidth: 0.5
