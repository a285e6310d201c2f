"""The parts of models other than attention."""
