"""Submits a run as a Ray job, which the head drives whatever becomes of this terminal.

It speaks to the job server itself: Ray's client has no deadlines, and lets RAY_ADDRESS overrule the
address that it is given.
"""

import hashlib
import http.client
import json
import secrets
import shlex
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apex.cluster import head, shipping, tokens
from apex.config import yaml_text
from apex.config.layers import parse_assignments
from apex.config.schema import Config
from apex.config.secret_settings import secret_settings
from apex.outcome import RunError
from apex_plumbing.printable import one_line, shell_word
from apex_plumbing.secret_arguments import HIDDEN, concealed, secrets_in
from apex_plumbing.sections import ConfigError

STOPPING_SECONDS = 600  # The time from SIGTERM to SIGKILL. Ray's own 3 s are too few for a checkpoint.

_CONFIG = "apex-job.yaml"
_ANSWER_SECONDS = 5.0
_UPLOAD_SECONDS = 300.0
_STARTING_SECONDS = 120.0


@dataclass(frozen=True)
class Job:
    """A submitted run. As text, it tells the user where the run is, and how to follow and stop it."""

    id: str
    url: str
    run: Path  # The run folder's path on the head.
    started: bool
    token_file: str | None  # Where the token is, unless Ray's own commands find it by themselves.

    def __str__(self) -> str:
        token = f"RAY_AUTH_TOKEN_PATH={shell_word(self.token_file)} " if self.token_file else ""
        state = "is running" if self.started else "was submitted, and has not started yet"
        return (
            f"job {self.id} {state}. Its run folder, on the head: {one_line(self.run)}\n"
            f"follow it:  {token}ray job logs --address {shell_word(self.url)} --follow {self.id}\n"
            f"stop it:    {token}ray job stop --address {shell_word(self.url)} {self.id}"
        )


def submit_train(address: str, config: Config, out: Path) -> Job:
    """Train on the cluster at `HOST:PORT`, `auto`, or its job server's `http://` URL."""
    _refuse_secrets(secret_settings(config))
    server = _Server(address)
    out = server.on_head(out)
    if server.is_here and out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ConfigError(f"{out} exists and is not an empty folder; a run never overwrites, so name another")
    settings = config.to_dict()
    if config.init.run is not None:
        if not (server.is_here or Path(config.init.run).is_absolute()):
            raise ConfigError(
                "init.run: a detached run reads it on the head, so give its absolute path there"
            )
        settings["init"]["run"] = str(Path(config.init.run).expanduser().absolute())
    archive = shipping.pack(settings, {_CONFIG: yaml_text.dump(settings)})
    return server.submit(["train", _CONFIG, "--out", str(out)], archive, out)


def submit_resume(address: str, run: Path, assignments: Sequence[str] = ()) -> Job:
    """Resume a run that is on the head. `assignments` are `KEY=VALUE` words."""
    overrides = parse_assignments(assignments)
    _refuse_secrets(concealed(overrides))
    server = _Server(address)
    run = server.on_head(run)
    saved = run / "config.yaml"
    settings = yaml_text.read_file(saved) if server.is_here or saved.exists() else {}
    archive = shipping.pack([settings, list(overrides.values())])
    return server.submit(["resume", str(run), *assignments], archive, run)


def _refuse_secrets(settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if HIDDEN in secrets_in(value):
            raise ConfigError(
                f"{key} holds a secret, and Ray keeps and shows all that a detached job is given. Write "
                "'${env:NAME}' in its place, and set that variable here and where the head is started"
            )


class _Server:
    """The job server on a cluster's head."""

    def __init__(self, address: str) -> None:
        if address.startswith(("http://", "https://")):  # It may be a tunnel, so its host says nothing.
            self._url = address.rstrip("/")
            self._head = "auto"
            self.is_here = False
            self._token = tokens.find()
        else:
            found = head.reach(address)
            if found.jobs_url is None:
                raise ConfigError(f"the head at {found.address} runs no dashboard, so it takes no jobs")
            self._url = found.jobs_url
            self._head = found.address
            self.is_here = found.is_here
            self._token = found.token
        self._call("GET", "/api/version")

    def on_head(self, run: Path) -> Path:
        if not (self.is_here or run.is_absolute()):
            raise ConfigError(
                f"a detached run keeps its folder on the head, so name it by its absolute path there, "
                f"not as {run}"
            )
        return run.absolute()

    def submit(self, words: list[str], archive: bytes, run: Path) -> Job:
        package = f"_ray_pkg_{hashlib.sha256(archive).hexdigest()[:40]}.zip"
        with suppress(ConfigError):  # Asking for a package makes Ray keep it until the job holds it.
            self._call("GET", f"/api/packages/gcs/{package}")
        self._call("PUT", f"/api/packages/gcs/{package}", archive, _UPLOAD_SECONDS)
        name = f"apex-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        request = {
            "submission_id": name,
            # With exec, the exit status after a signal is the run's and not a shell's.
            "entrypoint": shlex.join(["exec", "python3", "-m", "apex", *words, "--address", self._head]),
            "runtime_env": {
                "working_dir": f"gcs://{package}",
                "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOPPING_SECONDS)},
            },
        }
        self._call("POST", "/api/jobs/", json.dumps(request).encode(), _STARTING_SECONDS)
        own = self._token is not None and self._token.source == str(tokens.node_file())
        return Job(name, self._url, run, self._wait_for(name, run), str(tokens.node_file()) if own else None)

    def _wait_for(self, name: str, run: Path) -> bool:
        """Wait until the run is under way, so that a job that cannot start fails in this terminal."""
        deadline = time.monotonic() + _STARTING_SECONDS
        while time.monotonic() < deadline:
            job = self._call("GET", f"/api/jobs/{name}", seconds=_STARTING_SECONDS)
            if job["status"] in ("FAILED", "STOPPED"):
                kind = ConfigError if job.get("driver_exit_code") == 2 else RunError
                raise kind(f"job {name} {job['status'].lower()} on the head. {job['message'].strip()}")
            has_folder = not self.is_here or (run / "summary.json").exists()
            if job["status"] == "SUCCEEDED" or (job.get("driver_info") and has_folder):
                return True
            time.sleep(0.5)
        return False

    def _call(
        self, method: str, path: str, body: bytes | None = None, seconds: float = _ANSWER_SECONDS
    ) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # No proxy sees the token.
        try:
            request = urllib.request.Request(self._url + path, body, method=method)
            if self._token:
                request.add_unredirected_header("Authorization", f"Bearer {self._token.secret}")
            with opener.open(request, timeout=seconds) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            if error.code in (401, 403):
                raise tokens.refusal(self._token, self._url) from None
            text = error.read().decode(errors="replace").strip()[-300:]
            raise ConfigError(f"{self._url}{path} answered {error.code}: {text}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise ConfigError(f"no Ray job server answers at {self._url} ({cause})") from None
