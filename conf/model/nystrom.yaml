# SkyFormer through learned landmarks, in linear time.
defaults: [softmax, _self_]
name: nystrom
_target_: experiments.models.skyformer
landmarks: 8
