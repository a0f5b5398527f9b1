"""ADSCNet (Bai et al., CVPR 2020)."""
