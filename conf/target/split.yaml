# Outside the theorems: x + 1 and x - 1 in turn, which splits an atom
name: split
label: splitting an atom
_target_: uat_jax.targets.Split
