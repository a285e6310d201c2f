# The compiled sum of products of a run with train.init=construction, and Lemma 1.
name: construction
_target_: experiments.studies.construction.Construction
atoms: 4
