"""Small object detection from density and saliency (Zhou, Zou and Wang), and that paper's baselines."""
