"""The user's own code and masks: loading them, and keeping what they consist of."""
