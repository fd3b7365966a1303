"""Agents and teams. Every constructor is `Name(env, *, seed=None, …)`."""

__all__: list[str] = []
