# The kernel exp(-gamma |q - k|^2).
defaults: [softmax, _self_]
name: rbf
_target_: experiments.models.rbf
gamma: 0.5
