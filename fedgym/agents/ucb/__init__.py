"""Optimistic agents: the paper's algorithms and their baselines, built from shared parts."""
