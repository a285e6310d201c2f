"""`refine=gauss_newton`: the stage after first-order training."""
