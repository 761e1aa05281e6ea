"""A script's command line: its presets, a resumed run's own flags, and errors in one line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

import tyro

from oli import InputError
from oli.folder import read_run
from oli.limits import Limit, Positive, as_typed, check_limits

Args = TypeVar("Args")


@dataclass
class RunArgs:
    """The run: its seed, folder, budget and device."""

    seed: Annotated[int, Limit(0, 2**63 - 1)] = 1
    """one seed gives one run, bit for bit on a CPU"""
    exp_name: str | None = None
    """names the default folder, and the runs in plots and tables; by default, the script's name"""
    run_dir: str | None = None
    """a new folder for the run; by default, one under runs/"""
    resume: str | None = None
    """a run's folder, to go on from its checkpoint with its own flags"""
    total_timesteps: Positive[int | None] = None
    """stop after this many steps; the default does not hold if --max-minutes is given"""
    max_minutes: Positive[float | None] = None
    """stop after this long"""
    save_seconds: Positive[float] = 30.0
    """the time between checkpoints"""
    keep_every: Positive[int] = 20
    """keep the policy of one iteration in this many, for `oli compare`"""
    device: str | None = None
    """where the networks learn; by default, a GPU if there is one"""
    threads: Annotated[int | None, Limit(1, 4096)] = None
    """CPU threads for physics and learning; by default, one per core"""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """of the hidden layers; auto is bf16 where the hardware has it"""
    compile: bool = False
    """compile the policy and the PPO loss, as CUDA graphs on a GPU"""
    track: bool = False
    """also log to Weights & Biases, which the extra `track` installs"""
    wandb_project_name: str = "CleanPvP"
    """with --track, the project"""
    wandb_entity: str | None = None
    """with --track, the team"""


# These make a run what it is. The other flags of RunArgs may change on --resume.
IDENTITY = ("seed", "exp_name")
MAY_CHANGE = [field.name for field in fields(RunArgs) if field.name not in IDENTITY]
KINDS = ("task", "terrain", "preset")  # each stands for its defaults
STYLE = (tyro.conf.OmitArgPrefixes,)


def flatten(args: Any) -> dict[str, Any]:
    own = {name: value for name, value in vars(args).items() if name not in ("env", "run")}
    return vars(args.env) | vars(args.run) | own


def with_flags(args: Any, flags: dict[str, Any]) -> Any:
    """The reverse of `flatten`."""

    def update(group: Any) -> Any:
        return replace(group, **{name: flags[name] for name in vars(group) if name in flags})

    return replace(update(args), env=update(args.env), run=update(args.run))


def stored_flags(given: Any, known: dict[str, Any]) -> dict[str, Any]:
    """Those of the run to resume. A flag that its script has gained since takes its default."""
    run = read_run(Path(given.run.resume))
    if unknown := run["args"].keys() - known.keys():
        flag = min(unknown).replace("_", "-")
        script = f"{run['method']}.py"
        raise InputError(f"--resume {given.run.resume}: it has --{flag}; use its own {script}")
    flags = {name: tuple(x) if isinstance(x, list) else x for name, x in run["args"].items()}
    place = {"run_dir": given.run.resume, "device": None, "threads": None}  # it may have moved
    return flags | place


def parse_args(cls: type[Args], presets: dict[str, dict], argv: list[str] | None = None) -> Args:
    """`cls` is a dataclass with the fields `env` and `run`. Its `check` may raise ValueError.

    `argv` is laid over the defaults. They are a resumed run's flags, or else the `presets` of
    "default", then of the task, then of the preset.
    """
    argv = sys.argv[1:] if argv is None else argv
    hints = get_type_hints(cls)
    blank: Any = cls(env=hints["env"](), run=hints["run"]())  # type: ignore[call-arg]
    without_help = [word for word in argv if word not in ("-h", "--help")]
    default = blank
    given: Any
    for _ in range(2):  # a default may follow from another flag, or from that flag's own default
        given = tyro.cli(cls, args=without_help, default=default, config=STYLE)
        check_limits(given.env)
        if given.run.resume:  # its own KINDS give the defaults of flags that it lacks
            stored = read_run(Path(given.run.resume))["args"]
            given = with_flags(given, {kind: stored[kind] for kind in KINDS if kind in stored})
        if hasattr(given.env, "defaults"):
            default = replace(blank, env=given.env.defaults())
    for name in ("resume", "run_dir", "exp_name"):
        if getattr(given.run, name) == "":
            raise InputError(f"{as_typed(name, '')}'': the name is empty")

    for name in ("default", *(getattr(given.env, kind, "") for kind in KINDS)):
        default = with_flags(default, presets.get(name, {}))
    if given.run.resume:
        default = with_flags(default, stored_flags(given, flatten(default)))
    if given.run.total_timesteps or given.run.max_minutes:
        default = with_flags(default, {"total_timesteps": None, "max_minutes": None})
    description = sys.modules[cls.__module__].__doc__
    args: Any = tyro.cli(cls, args=argv, default=default, description=description, config=STYLE)

    before = flatten(default)
    typed = flatten(args)
    tables = {name: before[name] | x for name, x in typed.items() if isinstance(x, dict)}
    args = with_flags(args, tables)
    for name, value in flatten(args).items():
        is_fixed = name not in MAY_CHANGE or name == "run_dir"
        if given.run.resume and is_fixed and value != before[name]:
            asked = typed[name]
            had = {x: before[name].get(x, 0) for x in asked} if name in tables else before[name]
            problem = f"this cannot change on --resume, and the run has {as_typed(name, had)}"
            raise InputError(f"{as_typed(name, asked)}: {problem}")
    for group in (args, args.env, args.run):
        check_limits(group)
        try:
            if hasattr(group, "check"):
                group.check()
        except ValueError as error:
            raise InputError(str(error)) from None
    return args


@contextmanager
def one_line_errors() -> Iterator[None]:
    """End the program without a traceback on what the user can put right."""
    import torch  # which `oli plot` need not wait for

    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except (MemoryError, torch.OutOfMemoryError):
        sys.exit("error: out of memory; lower --num-envs or --num-steps")
    except KeyboardInterrupt:  # before the first iteration, so there is nothing to save
        sys.exit(130)
