# Known results beside ours. docs/validation.md gives the basis of each tolerance.
name: published
_target_: experiments.studies.published.Published
topic: regression
variance_samples: 8192
rate_sizes: [64, 128, 256, 512, 1024]
rate_samples: 1024
rate_pairs: 16
search_starts: 4
search_steps: 15
tasks: 262144

smoke:
  variance_samples: 256
  rate_sizes: [16, 32, 64]
  rate_samples: 64
  rate_pairs: 8
  search_starts: 2
  search_steps: 5
  tasks: 4096

paper:
  variance_samples: 131072
  rate_sizes: [128, 256, 512, 1024, 2048, 4096]
  rate_samples: 4096
  rate_pairs: 64
  search_starts: 16
  search_steps: 100
  tasks: 4194304
