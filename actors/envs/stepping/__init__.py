"""Steps several environments at once, and gives their results as rows."""
