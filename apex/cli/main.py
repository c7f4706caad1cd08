"""The commands. Each imports what it needs when it runs, so that `apex --help` is instant."""

import importlib.metadata
import json
import os
import re
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from apex.cli import cluster, sweeps
from apex.cli.arguments import Address, Local, Words, config_arguments, has_env_form
from apex.cli.imports import long_lived
from apex.cli.plain_warnings import PlainWarnings
from apex_plumbing.packages import PACKAGES
from apex_plumbing.printable import one_line, printable
from apex_plumbing.redaction import redacted

_MOST_RECORDED = 10_000_000  # Episodes.


class _Commands(TyperGroup):
    """Turns what a user can mend into a message and an exit status, with no traceback."""

    def invoke(self, ctx: Any) -> Any:
        from apex.outcome import Interrupted, RunError
        from apex_plumbing.sections import ConfigError

        try:
            return super().invoke(ctx)
        except (ConfigError, RunError) as error:
            from apex.reporting.screen import Screen

            Screen(sys.stderr).write(printable(redacted(f"error: {error}\n")))
            sys.exit(2 if isinstance(error, ConfigError) else 1)
        except Interrupted as stop:
            sys.exit(128 + stop.signal)


app = typer.Typer(
    cls=_Commands,
    help="Distributed Ape-X reinforcement learning. Start with: apex train cartpole",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(sweeps.app)
app.add_typer(cluster.app, name="cluster")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"apex-rl {importlib.metadata.version('apex-rl')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """The options that stand before a command."""


Run = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run folder, or one checkpoint in it.", show_default=False)
]
Which = Annotated[str, typer.Option(metavar="best|latest", help="The agent to take from a run folder.")]
Folder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.", show_default=False)]
Detach = Annotated[bool, typer.Option("--detach", help="Run on the cluster's head, outliving the terminal.")]


@app.command()
def train(
    words: Words = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder; by default a new one under runs/.")
    ] = None,
    local: Local = False,
    address: Address = None,
    detach: Detach = False,
) -> None:
    """Train an agent: on a private Ray on this machine, or on a cluster."""
    with long_lived():
        from apex.configure import load_config
        from apex.run.train import train
    if detach:
        from apex.cluster.jobs import submit_train
        from apex.folder.run_folder import folder_for

        head = _head(address, local)
        resolved = load_config(*config_arguments(words))
        with folder_for(out, resolved.task_name) as folder:
            print(submit_train(head, resolved, folder))
    else:
        train(*config_arguments(words), out=out, local=local, address=address)


@app.command()
def resume(
    run: Folder,
    words: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE ...]", show_default=False)] = None,
    local: Local = False,
    address: Address = None,
    detach: Detach = False,
) -> None:
    """Go on with a run from its latest checkpoint."""
    with long_lived():
        from apex.config.layers import parse_assignments
        from apex.run.train import resume
    if detach:
        from apex.cluster.jobs import submit_resume

        print(submit_resume(_head(address, local), run, words or ()))
    else:
        resume(run, parse_assignments(words or ()), local=local, address=address)


@app.command()
def status(run: Folder) -> None:
    """Show how a live or a finished run stands."""
    from apex.status import status

    print(status(run))


@app.command()
def scale(
    run: Folder, word: Annotated[str, typer.Argument(metavar="actors.count=N", show_default=False)]
) -> None:
    """Change the number of workers of a live run."""
    from actors.settings import MOST_WORKERS
    from apex.folder.run_folder import ask_for_workers
    from apex_plumbing.sections import ConfigError

    if not (found := re.fullmatch(r"actors\.count=([1-9][0-9_]{0,99})", word)):
        raise ConfigError(
            f"a live run takes actors.count=N, with N above 0 and at most {MOST_WORKERS}, "
            f"and not {word!r}; see `apex resume`"
        )
    count = int(found[1].replace("_", ""))
    _refuse_over(MOST_WORKERS, "actors.count", count)
    ask_for_workers(run, count)
    print(f"{one_line(run)} is scaling to {count} worker{'s' * (count > 1)}")


@app.command(add_help_option=False)
def config(
    context: typer.Context,
    words: Words = None,
    wants_help: Annotated[
        bool,
        typer.Option(
            "--help", "-h", help="Show this message, or describe keys and sections: --help algo.lr replay"
        ),
    ] = False,
) -> None:
    """Check a config and print it, resolved, as YAML."""
    if wants_help:
        print(_help_on_keys(words or []) or context.get_help())
        return

    from apex.checkpoint.opponents import with_opponents
    from apex.checkpoint.warm_start import read_warm_start
    from apex.config import yaml_text
    from apex.config.sources import blaming_lines
    from apex.configure import configure
    from apex.task.baselines import try_baselines
    from apex.task.checks import check_episodes, check_task
    from apex.task.look import Look

    source, overrides = config_arguments(words)
    with redirect_stdout(sys.stderr), Look() as look:  # An environment's prints must not break the YAML.
        decided = configure(source, overrides, look)
        with blaming_lines(source, overrides):
            decided, task = check_task(decided, look)
            task = with_opponents(decided, task)
            try_baselines(decided.eval.baselines, decided, task.eval_envs, task.roster)
            read_warm_start(decided, task)
            check_episodes(decided, task)
    sys.stdout.write(yaml_text.dump(decided.to_dict()))


@app.command()
def presets() -> None:
    """List the configs that ship with apex-rl."""
    from apex.presets import descriptions

    for name, description in descriptions().items():
        print(f"{name:<24}{description}")


@app.command("eval")
def evaluate(
    run: Run,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE ...]", help="Such as eval.env.kwargs.size=15.", show_default=False
        ),
    ] = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="By default, the run's eval.episodes.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="By default the run's, which repeats its evaluation.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also record an episode, as .mp4 or .gif.")
    ] = None,
    which: Which = "best",
) -> None:
    """Play a trained agent greedily, and print its returns."""
    from actors.envs.reading.info_values import OUTCOME_KEYS
    from actors.settings import LARGEST_SEED, MOST_EPISODES
    from apex.checkpoint.agents import read_agent
    from apex.cluster.kept_code import importable
    from apex.config.layers import parse_assignments
    from apex.evaluation import SavedAgents

    _refuse_over(MOST_EPISODES, "--episodes", episodes)
    _refuse_over(LARGEST_SEED, "--seed", seed)
    with importable(run), redirect_stdout(sys.stderr):  # An environment's prints must not break the JSON.
        agents = SavedAgents(read_agent(run, which), parse_assignments(words or ()), episodes, seed)
        if video is not None:
            agents.record_video(video)
        result = agents.play()
        if agents.note:
            print(agents.note)
    if as_json:
        print(json.dumps(result))
        return
    episodes_of = f"{result['episodes']} episodes of {result['length_mean']:.5g} steps"
    print(f"return {result['return_mean']:.5g} +/- {result['return_std']:.3g} over {episodes_of}")
    for agent, mean in result.get("agents", {}).items():
        print(f"  {agent!r}: {mean:.5g}")
    info = result["info"]
    if info.keys() >= set(OUTCOME_KEYS):
        print(", ".join(f"{key} {info.pop(key):.1%}" for key in OUTCOME_KEYS))
    for key, mean in info.items():
        print(f"info[{key!r}] {mean:.5g}")
    for key, mean in result.get("costs", {}).items():
        print(f"cost {key!r} {mean:.5g}")
    for name, mean in result.get("baselines", {}).items():
        print(f"baseline {one_line(name)}: return {mean:.5g}")


@app.command()
def record(
    run: Run,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="How many to play.", show_default=False)],
    out: Annotated[
        str,
        typer.Option(metavar="DATASET", help="A new folder, or a Minari id: name-v0.", show_default=False),
    ],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE ...]", help="Such as env.kwargs.size=15.", show_default=False),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="By default, the run's.")] = None,
    which: Which = "best",
) -> None:
    """Play a trained agent greedily, and write its episodes as a Minari dataset."""
    from actors.settings import LARGEST_SEED
    from apex.cluster.kept_code import importable
    from apex.config.layers import parse_assignments
    from apex.record import record

    _refuse_over(_MOST_RECORDED, "--episodes", episodes)
    _refuse_over(LARGEST_SEED, "--seed", seed)
    with importable(run):
        print(printable(record(run, out, parse_assignments(words or ()), episodes, seed, which)))


@app.command()
def export(
    run: Run,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The model to write.", show_default=False)],
    which: Which = "best",
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of a run with several policies.")
    ] = None,
) -> None:
    """Write a trained agent as ONNX, and check the file against the agent."""
    from apex.checkpoint.agents import choose_policy, load
    from apex.cluster.kept_code import importable
    from apex.export import export, origin_of
    from apex_plumbing.sections import ConfigError

    if os.path.isfile(out) and out.suffix.lower() != ".onnx":
        raise ConfigError(f"--out: {out} exists, and is no .onnx file; name another")
    with importable(run):
        manifest, policies = load(run, which)
        name = choose_policy(manifest.roster, policy)
        print(printable(export(policies[name], out, origin_of(run, manifest, name))))


@app.command()
def serve(
    run: Run,
    host: Annotated[
        str, typer.Option("--host", metavar="HOST", help="Any but loopback needs APEX_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 takes a free one.")
    ] = 8765,
    which: Which = "best",
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of a run with several policies.")
    ] = None,
) -> None:
    """Answer simulators and robots with a trained agent's actions, over a WebSocket and HTTP."""
    from apex.cluster.kept_code import importable
    from apex.serve import serve

    with importable(run):
        serve(run, host, port, which, policy, say=lambda line: print(line, flush=True))


def main() -> None:
    """Exit with 0 when done, 1 if a run failed, 2 on bad usage, and 128 + n after signal n."""
    # The working folder offers the user's modules, and a learner.py there must not hide our package.
    for package in PACKAGES:
        importlib.import_module(package)
    here = os.getcwd()
    sys.path[:] = [*(entry for entry in sys.path if entry not in ("", here)), here]
    warnings.formatwarning = PlainWarnings()
    app(prog_name="apex")


def _head(address: str | None, local: bool) -> str:
    from apex_plumbing.sections import ConfigError

    if local or address is None:
        raise ConfigError("--detach submits a job to a cluster, so it needs --address, and no --local")
    return address


def _refuse_over(limit: int, name: str, value: int | None) -> None:
    from apex_plumbing.sections import ConfigError

    if value is not None and value > limit:
        raise ConfigError(f"{name}: should be less than or equal to {limit} (got {value})")


def _help_on_keys(words: list[str]) -> str:
    """The words that are no keys give a config, whose algorithm may have keys of its own."""
    from apex.presets import paths

    others = [word for word in words if not ("=" in word or word in paths() or os.path.isfile(word))]
    keys = [word for word in others if not has_env_form(word)]
    if not keys:
        return ""
    from apex.config.descriptions import describe
    from apex.config.layers import flatten
    from apex.config.sources import read_source

    source, overrides = config_arguments([word for word in words if word not in keys])
    return describe(keys, (read_source(source) | flatten(overrides)).get("algo.name", "auto"))
