"""Agents that act on functions which a server fits: Algorithms 1 and 2, and their relatives."""
