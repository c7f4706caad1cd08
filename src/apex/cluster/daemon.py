"""The process that holds a node. Its arguments are the node's address, and then those of `ray start`."""

import sys

from apex.runtime import ray_internals
from apex_plumbing.sections import ConfigError

if __name__ == "__main__":
    try:
        ray_internals.start_node(sys.argv[1], sys.argv[2:])
    except ConfigError as error:
        sys.exit(str(error))
