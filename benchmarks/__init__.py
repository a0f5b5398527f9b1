"""Timing code and peers, which notebook 13 runs. They are not part of the package."""
