"""Image file formats and their geometry."""
