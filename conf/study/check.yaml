# The sufficient conditions for universality. It trains nothing.
name: check
_target_: experiments.studies.check.Check
max_layers: 8
max_tokens: 64  # A longer pattern gets the exact check alone.
draws: 8
feedforward: null  # The model's own, or FILE.py:NAME: an activation or an NNX module.
