name: none
_target_: experiments.studies.Study
