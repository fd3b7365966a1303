"""Tabular Q-learning: single-agent, federated and robust."""
