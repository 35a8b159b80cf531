"""A finished segmentation, in memory and on disk."""
