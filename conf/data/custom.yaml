# Your own sampler, NAME(key, n) -> Measure. See docs/your-own-problem.md.
name: custom
_target_: experiments.data.custom
function: ???  # FILE.py:NAME or package.module:NAME
args: {}
