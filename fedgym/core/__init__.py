"""The few types and helpers that envs, wrappers and agents share."""
