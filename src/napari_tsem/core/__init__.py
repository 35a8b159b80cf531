"""The EM engine: arrays in, arrays out. It has no anatomy, file I/O or GUI."""
