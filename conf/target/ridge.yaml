# The ridge prediction of a token's last coordinate from its others
name: ridge
label: ridge regression
_target_: uat_jax.targets.Ridge
default_dim: 3
penalty: 0.1
