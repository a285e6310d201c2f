# On sequences: at each token, the last token that the model's pattern brings to it
defaults: [matched, _self_]
name: farthest
label: farthest token
kind: farthest
