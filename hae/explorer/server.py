"""Serve the page on loopback, and let it reach nothing else."""

import os
import signal
import tempfile
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hae.errors import HaeError
from hae.explorer.views import Views
from hae.model import Model

HOST = "127.0.0.1"
LARGEST_UPLOAD = "200mb"


def _confine(uploads: str) -> None:
    """Gradio reads these on import. A user's settings for other apps could open a tunnel, or share more folders."""
    for name in [name for name in os.environ if name.startswith("GRADIO_")]:
        del os.environ[name]
    os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=uploads)
    os.environ["no_proxy"] = HOST  # It calls its own address on starting, which must not go through a proxy.


@contextmanager
def serving(model: Model, name: str, port: int | None) -> Iterator[str]:
    """Yield the page's address. The uploaded photos are deleted at the end."""
    views = Views(model)
    with tempfile.TemporaryDirectory(prefix="hae-explore-") as uploads:
        _confine(uploads)
        from starlette.middleware import Middleware
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        from hae.explorer.page import STYLE, THEME, build_page

        page = build_page(views, name)
        try:
            _, address, _ = page.launch(
                server_name=HOST,
                server_port=port,
                share=False,
                # Else a web site could point a name of its own at this address, and read the answers.
                app_kwargs={"middleware": [Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])]},
                max_file_size=LARGEST_UPLOAD,
                run_history=False,
                enable_monitoring=False,
                footer_links=[],
                theme=THEME,
                css_paths=STYLE,
                quiet=True,
                prevent_thread_lock=True,
            )
        except OSError as error:
            raise HaeError(f"cannot listen on port {port or '7860 or the next'}: choose another --port") from error
        try:
            yield address
        finally:
            page.close(verbose=False)


def serve(model: Model, name: str, port: int | None, browser: bool) -> None:
    """Serve until the process is interrupted or terminated, or its terminal closes."""
    for ending in {"SIGTERM", "SIGHUP"} & vars(signal).keys():
        signal.signal(getattr(signal, ending), signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(model, name, port) as address:
        print(f"The explorer is at {address} until you press Ctrl-C.", flush=True)
        if browser:
            webbrowser.open(address)
        while True:
            time.sleep(1)
