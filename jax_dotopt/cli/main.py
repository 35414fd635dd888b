"""The `jax-dotopt` command."""

import argparse
import sys
from collections.abc import Sequence

import jax

from jax_dotopt.cli.bench import bench
from jax_dotopt.cli.checks import WrongResultError
from jax_dotopt.cli.demo import demo
from jax_dotopt.cli.doctor import doctor
from jax_dotopt.cli.programs import Format, Layer, Order


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    try:
        match args.command:
            case "demo":
                return demo(args.tokens, args.width, args.hidden)
            case "bench":
                return bench(Layer(Format(args.format), args.k, args.n, Order(args.order)), args.m)
            case _:
                return doctor()
    except ValueError as error:
        parser.error(str(error))
    except (WrongResultError, jax.errors.JaxRuntimeError) as error:
        print(f"{parser.prog} {args.command}: {error}", file=sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jax-dotopt", description="Try, check and time the fusion of quantised dots."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        shows_defaults = argparse.ArgumentDefaultsHelpFormatter
        return commands.add_parser(
            name, help=summary, description=summary, formatter_class=shows_defaults
        )

    mlp = command("demo", "run a quantised MLP with the flag off and on")
    mlp.add_argument("--tokens", type=_size, default=16, help="rows of activations")
    mlp.add_argument("--width", type=_size, default=4096, help="the model's width")
    mlp.add_argument("--hidden", type=_size, default=14336, help="the hidden layer's width")

    command("doctor", "check the installation, and say what to do about each problem")

    dot = command("bench", "time x[M,K] @ dequantize(w[K,N]) with the flag off and on")
    dot.add_argument("-m", "--m", type=_size, nargs="+", default=[16], help="one or more")
    dot.add_argument("-k", "--k", type=_size, default=8192, help="the weight's inputs")
    dot.add_argument("-n", "--n", type=_size, default=28672, help="the weight's outputs")
    dot.add_argument(
        "--format",
        choices=[str(name) for name in Format],
        default="int4",
        help=", ".join(name.label for name in Format),
    )
    dot.add_argument(
        "--order",
        choices=[str(name) for name in Order],
        default="kn",
        help="kn: stored [K,N]; nk: stored [N,K] and used as x @ w.T",
    )
    return parser


def _size(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"got {text!r}; give a whole number above zero")
    return int(text)
