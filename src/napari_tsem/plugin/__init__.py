"""The napari plugin: panels and views that share one `Session`."""
