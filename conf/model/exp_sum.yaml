# The kernel exp<w, q + k>, in linear time.
defaults: [softmax, _self_]
name: exp_sum
_target_: experiments.models.exp_sum
