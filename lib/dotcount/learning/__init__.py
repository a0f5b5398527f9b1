"""What the methods share: the training loop, crops, backbones, density maps, tiling and devices."""
