"""From configs to jobs: each is named, checked, then trained and evaluated into its folder."""
