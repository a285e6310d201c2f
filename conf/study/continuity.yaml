# The change of the output with the context.
name: continuity
_target_: experiments.studies.continuity.Continuity
parts: [modulus, lipschitz, regularity]
pairs: ${per_budget:4,128,1024}
centres: ${per_budget:1,4,32}
radius: 0.2
steps: ${per_budget:4,40,100}
sizes: ${per_budget:[8,32],[16,64,256,1024],[16,64,256,1024,4096]}
speeds: ${per_budget:[0,2],[0,1,2,4,8],[0,1,2,4,8]}
sigmas: ${per_budget:[0.1],[0.003,0.03,0.3],[0.003,0.03,0.3]}
