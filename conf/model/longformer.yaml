# A window, and global tokens: a count, or a list of positions.
defaults: [softmax, _self_]
name: longformer
_target_: experiments.models.longformer
n: ${train.tokens}
window: 1
global_tokens: 0
