# Your own NAME(mu, x) or NAME(mu, x, t). See docs/your-own-problem.md.
name: custom
label: null
_target_: experiments.custom.CustomTarget
function: ???  # FILE.py:NAME or package.module:NAME
args: {}
