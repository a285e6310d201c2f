# A circular convolution over the tokens i, ..., i + window.
defaults: [softmax, _self_]
name: convolution
_target_: experiments.models.convolution
n: ${train.tokens}
window: 1
