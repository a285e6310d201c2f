# Independent tokens, uniform on the cube and of equal weight.
name: sequences
_target_: experiments.data.Sequences
dim: 2
n: ${train.tokens}
min_tokens: null  # With a number, the length varies from it, and eval.sizes are evaluated.
