"""The process that holds a node. Its arguments are the node's address, and then those of `ray start`."""

import sys

from apex import ray_internals
from replay_service.settings import ConfigError

if __name__ == "__main__":
    try:
        ray_internals.start_node(sys.argv[1], sys.argv[2:])
    except ConfigError as error:
        sys.exit(str(error))
