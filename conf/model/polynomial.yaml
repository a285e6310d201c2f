# A positive polynomial in |q - k|^2 times the kernel rbf or softmax.
defaults: [softmax, _self_]
name: polynomial
_target_: experiments.models.polynomial
coefficients: [1.0, 1.0]
base: rbf
