# A run ends with first-order training.
name: none
