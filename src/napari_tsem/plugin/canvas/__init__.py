"""The views that replace or overlay napari's canvas."""
