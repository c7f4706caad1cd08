"""What is measured of apex-rl. The harness calls each function in a fresh process."""
