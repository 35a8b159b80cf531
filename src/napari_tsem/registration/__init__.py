"""Rigid and deformable registration, and the transforms that they give."""
