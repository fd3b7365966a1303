"""How messages travel between clients and a server. Nothing here knows an algorithm."""
