"""The machine: files, signals, memory, compilation and what is installed."""
