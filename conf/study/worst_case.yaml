# A search for the largest error. sigma and C keep masked contexts inside Lip_C^σ.
name: worst_case
_target_: experiments.studies.worst_case.WorstCase
starts: ${per_budget:8,64,1024}
steps: ${per_budget:20,300,2000}
sigma: null
C: null
