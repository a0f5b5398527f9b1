"""Reading images, label files and regions, and writing tables. Nothing here imports torch."""
