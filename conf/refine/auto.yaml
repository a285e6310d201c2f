# Gauss–Newton where it applies. Any other run ends with first-order training, and a note says why.
defaults:
  - gauss_newton
  - _self_

required: false
