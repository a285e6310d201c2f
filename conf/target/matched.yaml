# On sequences: equivariant under the model's group and no other permutation
name: matched
label: the model's symmetry
_target_: experiments.sequence_targets.patterned
kind: equivariant
n: ${train.tokens}
family: ${model._target_}
window: ${oc.select:model.window,1}
global_tokens: ${oc.select:model.global_tokens,0}
random_links: ${oc.select:model.random_links,0}
links_seed: ${oc.select:model.links_seed,0}
mask: ${oc.select:model.mask,null}
