# Softmax attention over rank learned mixtures of the n tokens.
defaults: [softmax, _self_]
name: linformer
_target_: experiments.models.linformer
n: ${train.tokens}
rank: 4
