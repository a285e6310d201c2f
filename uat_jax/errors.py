"""The library's refusal of an argument."""


class ArgumentError(ValueError):
    """An argument that the caller can mend. Any other ValueError from the library is a bug."""
