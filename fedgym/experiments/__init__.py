"""Running agents, comparing them, and reproducing the sources' claims."""
