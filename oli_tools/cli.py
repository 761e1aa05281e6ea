"""The `oli` command. A verb is a function whose arguments are its flags, imported when called."""

import pkgutil
import sys

import tyro

from oli import InputError

VERBS = {
    "play": ("oli_tools.play:play", "watch a policy or a clip, in a window or as a video"),
    "eval": ("oli_tools.evaluate:evaluate", "measure a policy, and say whether it passes"),
    "export": ("oli_tools.export:export", "write the folder that LimX's controller reads"),
    "retarget": ("oli_tools.retarget:retarget", "turn motion files into clips for Oli"),
    "compare": ("oli_tools.compare:compare", "score experiments side by side, over seeds"),
    "plot": ("oli_tools.plot:plot", "draw training curves, with a band over seeds"),
}
STYLE = (
    tyro.conf.PositionalMetavarFromFieldName,
    tyro.conf.DisallowNone,
    tyro.conf.FlagCreatePairsOff,
)


def main(argv: list[str] | None = None) -> None:
    verb, *flags = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if verb in ("-h", "--help"):
        lines = [f"  {name:10}{summary}" for name, (_, summary) in VERBS.items()]
        print("usage: oli VERB ...\n", *lines, "\n`oli VERB --help` lists its flags.", sep="\n")
        return
    if verb not in VERBS:
        sys.exit(f"error: oli has no verb {verb!r}; choose from {', '.join(VERBS)}")
    try:
        tyro.cli(pkgutil.resolve_name(VERBS[verb][0]), prog=f"oli {verb}", args=flags, config=STYLE)
    except InputError as error:  # which may quote a library's several lines
        sys.exit("error: " + " ".join(str(error).splitlines()))
    except OSError as error:
        sys.exit(f"error: {error}; check the path, its permissions and the free space")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
