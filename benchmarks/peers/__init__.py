"""What is measured of other libraries. The harness calls these in an environment without apex-rl."""
