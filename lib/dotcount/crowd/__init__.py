"""Our crowd counter: a small decoder on the frozen features of a vision transformer."""
