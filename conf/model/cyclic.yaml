# A one-sided window on a ring.
defaults: [softmax, _self_]
name: cyclic
_target_: experiments.models.cyclic
n: ${train.tokens}
window: 1
