# A frozen random transformer of the theorem size
name: random_transformer
label: random transformer
_target_: uat_jax.targets.RandomTransformer
depth: 2
gain: 3.0
seed: 0
