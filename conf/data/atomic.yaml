# The generated contexts of one family.
defaults: [generated, _self_]
name: atomic
families: [atomic]
