# lp_error against the number of feed-forward layers.
name: one_layer
_target_: experiments.studies.one_layer.OneLayer
p: 2
