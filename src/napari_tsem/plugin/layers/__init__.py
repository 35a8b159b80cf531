"""Scans and results as napari layers."""
