# The ridge prediction of a token's last coordinate from its others
name: ridge
label: ridge regression
_target_: uat_jax.targets.Ridge
default_dim: 3
hides_label: true  # A model does not see the last coordinate of a token that it is asked about.
penalty: 0.1
