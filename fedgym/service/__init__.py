"""The same clients and server, over a network."""
