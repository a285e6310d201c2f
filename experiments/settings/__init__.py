"""From a command line to typed configs, and the names that configs give to runs."""
