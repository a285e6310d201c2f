# A window, global tokens and fixed random links.
defaults: [softmax, _self_]
name: bigbird
_target_: experiments.models.bigbird
n: ${train.tokens}
window: 1
global_tokens: 1
random_links: 1
links_seed: 0
