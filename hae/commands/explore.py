"""Try a model on your own photos, in a page that only this machine can open."""

import argparse
from importlib.util import find_spec

from hae.commands.editing import load_model, model_argument
from hae.errors import require, require_between


def flags(command: argparse.ArgumentParser) -> None:
    command.epilog = "example: hae explore builtin  (it needs the extra `explore`, and runs until Ctrl-C)"
    model_argument(command)
    command.add_argument("--port", type=int, help="on 127.0.0.1 (default: the first free one from 7860)")
    command.add_argument("--no-browser", action="store_true", help="only print the page's address")


def run(options: argparse.Namespace) -> None:
    require(find_spec("gradio"), "the explorer needs Gradio: in the project's folder, run pip install '.[explore]'")
    if options.port is not None:
        require_between(1, 65535, port=options.port)

    model = load_model(options)
    from hae.explorer.server import serve

    serve(model, options.model, options.port, browser=not options.no_browser)
