"""A store's client has threads and an event loop, which a loader's forked workers do not get."""

import multiprocessing
import sys

import pytest

import beam_jobs
from beam_jobs import storage
from tests.support import ROOT

pytestmark = pytest.mark.cluster

LOCAL = ROOT / "tests/fixtures/format-1/shuffled"


@pytest.mark.parametrize("has_cache", [False, True])
@pytest.mark.parametrize(("server", "scheme"), [("s3", "s3"), ("gcs", "gs")])
def test_a_forked_worker_reads_what_its_parent_opened(request, server, scheme, has_cache, tmp_path):
    folder = f"{scheme}://{request.getfixturevalue(server).bucket}/forked-{has_cache}"
    storage.copy_folder(str(LOCAL), f"{folder}/day-1")
    data = beam_jobs.open(f"{folder}/day-*", cache=tmp_path if has_cache else None)
    expected = beam_jobs.open(LOCAL)[:]["note"].tolist()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(data[:]["note"].tolist() != expected), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0 and data[:]["note"].tolist() == expected
