import logging

from pipeline.cli.progress import Display
from pipeline.store.record import Progress


def test_a_log_gets_a_line_only_where_there_is_an_estimate_and_news(caplog, monkeypatch):
    monkeypatch.setattr("pipeline.cli.progress.LINE_SECONDS", 0)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    display = Display()
    with caplog.at_level(logging.INFO, "pipeline"):
        for done in (1, 11, 11, 21, 21):
            display.update("psp", Progress(done, 21, began=1, seconds=5.0, figures={"pixel loss": 0.25}))
    assert caplog.messages == ["psp: 11/21, pixel loss 0.25, 2/s, 0:00:05 left"]
