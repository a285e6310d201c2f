# The Gaussian kernel with no denominator.
defaults: [softmax, _self_]
name: skyformer
_target_: experiments.models.skyformer
