"""Where steps are kept, and how they are drawn."""
