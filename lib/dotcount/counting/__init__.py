"""Fitting the methods to labelled images, and counting with the result."""
