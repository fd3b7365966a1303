"""`fedgym.run` and its drivers. Nothing here knows of comparisons or claims."""
