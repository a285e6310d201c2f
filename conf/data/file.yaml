# Your own contexts: a table (CSV, .xlsx, JSON Lines, Parquet, Feather), .npz or .npy. See docs/data-files.md.
name: file
_target_: experiments.data.file
path: ???
holdout: 0.2
split_seed: 0
equal_rows: copies  # or chance, if equal rows are separate observations
columns: null
label_columns: null  # for target=labels and target=in_context
context_column: context
weight_column: weight
time_column: time
# These are found from the content. An error names the one to set if the file is ambiguous.
header_row: null
delimiter: null
decimal: null
date_format: null
encoding: null
sheet: null
