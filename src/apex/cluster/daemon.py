"""The process that holds a node: `ray start`, less two parts that none of its flags leaves out."""

import sys
from typing import Any
from unittest import mock


def main(arguments: list[str]) -> None:
    from ray._private import node, ray_constants, services
    from ray.scripts.scripts import start

    start_process = services.start_ray_process

    def with_jobs_only(command: list[str], process_type: str, **options: Any) -> Any:
        # The dashboard's usage module asks cloud metadata addresses where it runs, and reports to
        # Ray's makers even that reporting is off. Jobs need only these two modules.
        if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            command = [*command, "--modules-to-load=JobHead,NodeHead"]
        return start_process(command, process_type, **options)

    with (
        mock.patch.object(services, "start_ray_process", with_jobs_only),
        mock.patch.object(node.Node, "start_ray_client_server"),  # For ray:// addresses, which no run uses.
    ):
        start.main(arguments, prog_name="ray start")


if __name__ == "__main__":
    main(sys.argv[1:])
