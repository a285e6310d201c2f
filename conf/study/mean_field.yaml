# The error on continuous contexts, and on samples of them.
name: mean_field
_target_: experiments.studies.mean_field.MeanField
sizes: ${per_budget:[16,32],[32,128,512,2048,8192],[32,128,512,2048,8192,32768,131072]}
measures: ${per_budget:2,32,256}
repeats: ${per_budget:2,8,16}
order: ${per_budget:4,32,48}
nodes: ${per_budget:64,576,4096}
slices: ${per_budget:16,64,128}
t: 0.75
sigma: 0.03
gaussian_orders: ${per_budget:[4,8],[2,4,8,16,32],[2,4,8,16,32]}
