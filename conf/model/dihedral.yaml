# A window on a ring.
defaults: [softmax, _self_]
name: dihedral
_target_: experiments.models.dihedral
n: ${train.tokens}
window: 1
