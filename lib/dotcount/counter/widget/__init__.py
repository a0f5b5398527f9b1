"""Clicking and correcting dots inside a notebook."""
