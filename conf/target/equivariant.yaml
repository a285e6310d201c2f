# On sequences: equivariant under one group and no other permutation
name: equivariant
_target_: experiments.sequence_targets.equivariant
n: ${train.tokens}
group: symmetric  # or dihedral, cyclic, trivial
