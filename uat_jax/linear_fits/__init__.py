"""The solvers behind the linear estimators."""
