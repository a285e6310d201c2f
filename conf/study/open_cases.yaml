# The figures of +exp=open_cases.
name: open_cases
_target_: experiments.studies.open_cases.OpenCases
p: 2
