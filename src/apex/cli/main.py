"""The commands. Each imports what it needs when it runs, so that `apex --help` is instant."""

import gc
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup


class _Commands(TyperGroup):
    """Turns what a user can mend into a message and an exit status, with no traceback."""

    def invoke(self, ctx: Any) -> Any:
        from apex.run.outcome import Interrupted, RunError
        from replay_service.settings import ConfigError

        try:
            return super().invoke(ctx)
        except (ConfigError, RunError) as error:
            print(f"error: {error}", file=sys.stderr)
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

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PRESET | FILE.yaml] [KEY=VALUE ...]",
        help="Later values override earlier ones.",
        show_default=False,
    ),
]
Run = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run folder, or one checkpoint in it.", show_default=False)
]
Which = Annotated[str, typer.Option(metavar="best|latest", help="The agent to take from a run folder.")]


@app.command()
def train(
    words: Words = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder; by default a new one under runs/.")
    ] = None,
    local: Annotated[
        bool, typer.Option("--local", help="Run in one process, without Ray, repeatably.")
    ] = False,
) -> None:
    """Train an agent, on a private Ray on this machine."""
    gc.disable()  # Imports make much that lives for ever, and scanning it is a fifth of their time.
    from apex.run.train import train

    gc.freeze()
    gc.enable()
    train(*_config_arguments(words), out=out, local=local)


@app.command()
def config(words: Words = None) -> None:
    """Check a config and print it, resolved, as YAML."""
    from apex.config import yaml_text
    from apex.config.layers import load_config
    from apex.run.plan import check_config

    resolved = load_config(*_config_arguments(words))
    check_config(resolved)
    sys.stdout.write(yaml_text.dump(resolved.to_dict()))


@app.command()
def presets() -> None:
    """List the configs that ship with apex-rl."""
    from apex.presets import descriptions

    for name, description in descriptions().items():
        print(f"{name:<24}{description}")


@app.command("eval")
def evaluate(
    run: Run,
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
    from contextlib import redirect_stdout

    from apex import checkpoint
    from apex.evaluate import evaluate, record_video

    with redirect_stdout(sys.stderr):  # An environment's prints must not break the JSON.
        manifest, policy = checkpoint.load(run, which)
        if video is not None:
            record_video(manifest, policy, seed, video)
        stats = evaluate(manifest, policy, episodes, seed)
    if as_json:
        print(
            json.dumps(
                {
                    "episodes": stats.n_episodes,
                    "return_mean": stats.return_mean,
                    "return_std": stats.return_std,
                    "returns": stats.returns.tolist(),
                }
            )
        )
    else:
        episodes_of = f"{stats.n_episodes} episodes of {stats.length_mean:.5g} steps"
        print(f"return {stats.return_mean:.5g} +/- {stats.return_std:.3g} over {episodes_of}")


@app.command()
def plot(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN ...", help="Run folders.", show_default=False)],
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="The picture to write.", show_default=False)],
) -> None:
    """Draw the learning curves of one or more runs."""
    from apex.metrics.plot import plot

    plot(runs, out)
    print(f"wrote {out}")


@app.command()
def export(
    run: Run,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The model to write.", show_default=False)],
    which: Which = "best",
) -> None:
    """Write a trained agent as ONNX, and check the file against the agent."""
    from apex import checkpoint
    from apex.export import export

    print(export(checkpoint.load(run, which)[1], out))


def main() -> None:
    """Exit with 0 when done, 1 if a run failed, 2 on bad usage, and 128 + n after signal n."""
    here = os.getcwd()  # Last, so that it offers the user's modules and hides none of ours.
    sys.path[:] = [*(entry for entry in sys.path if entry not in ("", here)), here]
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    app(prog_name="apex")


def _config_arguments(words: list[str] | None) -> tuple[str | None, dict[str, Any]]:
    from apex.config.layers import parse_assignments

    words = list(words or [])
    is_source = bool(words) and ("=" not in words[0] or os.path.isfile(words[0]))
    return words.pop(0) if is_source else None, parse_assignments(words)
