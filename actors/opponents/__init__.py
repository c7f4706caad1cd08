"""Players that do not learn, and who sits where in each game."""
