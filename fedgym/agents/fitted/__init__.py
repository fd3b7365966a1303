"""Teams that fit a function class to their data. Read client.py, then planning.py."""
