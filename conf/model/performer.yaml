# A kernel of fixed random features, in linear time.
defaults: [softmax, _self_]
name: performer
_target_: experiments.models.performer
features: 16
features_seed: 0
