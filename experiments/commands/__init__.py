"""What a user calls: the Python functions, and the command line over them."""
