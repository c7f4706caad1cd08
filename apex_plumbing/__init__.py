"""What all the other packages stand on: config sections, calls between processes, and the clock."""
