"""Run folders: writing them, and reading them back as records and tables."""
