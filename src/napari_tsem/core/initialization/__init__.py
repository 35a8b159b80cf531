"""Initializers: each gives EM its initial parameters."""

from .adaptive_tree import AdaptiveTree
from .base import Initializer
from .simple import EvenlySpaced, KMeans
from .tree import Tree

__all__ = ["AdaptiveTree", "EvenlySpaced", "Initializer", "KMeans", "Tree"]
