# The 1,797 digits that ship with scikit-learn (Alpaydin and Kaynak, UCI), as clouds of inked pixels.
name: digits
_target_: experiments.data.digits
holdout: 0.2
split_seed: 0
