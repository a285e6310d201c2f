# Outside the theorems: x - the mean of the whole context, future included
name: lookahead
label: look-ahead
_target_: uat_jax.targets.LookAhead
