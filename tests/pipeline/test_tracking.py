import pytest

from hae.errors import HaeError
from pipeline.store.backends import open_storage
from pipeline.tracking.server import open_experiment


def test_out_in_s3_is_refused_without_a_place_for_mlflows_record(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    refused = pytest.raises(HaeError, match=r"would overwrite each other's record: set MLFLOW_TRACKING_URI")
    with refused, open_experiment("hae", open_storage("s3://bucket/out")):
        pass
