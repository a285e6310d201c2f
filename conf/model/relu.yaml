# Linear attention with ReLU features.
defaults: [softmax, _self_]
name: relu
_target_: experiments.models.relu
