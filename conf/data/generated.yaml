# Mixtures, boxes and near-atomic clouds, with uneven weights and mixed sizes.
name: generated
_target_: experiments.data.generated
dim: ${oc.select:target.default_dim,1}
families: [mixture, uniform, atomic]
min_tokens: 1
unevenness: 1.5
drift: 2.0
sigma: 0.03
