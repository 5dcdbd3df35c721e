"""Each patch of Beam does its one job, and is gone afterwards."""

import gc
import logging
import os
import subprocess
import threading
import types

import apache_beam as beam
import grpc
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners import common
from apache_beam.runners.portability import local_job_service
from apache_beam.utils import interactive_utils

import beam_jobs
from beam_jobs.errors import DataError, RunError
from beam_jobs.runtime import patches
from tests.support import write_csv


def test_only_explained_failures_are_kept_out_of_the_log(caplog):
    def log(error):
        logging.getLogger(common.__name__).error("%s", error, exc_info=error)

    with patches.logs_filtered():
        log(DataError("explained"))
        log(KeyError("unforeseen"))
    log(DataError("afterwards"))
    assert caplog.messages == ["'unforeseen'", "afterwards"]


def test_a_second_pipeline_leaves_the_options_of_the_file_systems(monkeypatch):
    monkeypatch.setattr(FileSystems, "_pipeline_options", options := PipelineOptions([]))
    with patches.file_system_options_kept():
        beam.Pipeline(runner="FnApiRunner")
        assert FileSystems._pipeline_options is not options
    assert FileSystems._pipeline_options is options


def test_a_pipeline_does_not_ask_whether_it_is_in_a_notebook(monkeypatch):
    asked = []
    monkeypatch.setattr(interactive_utils, "is_in_ipython", lambda: asked.append(True))
    with patches.labels_left_alone():
        beam.Pipeline(runner="FnApiRunner") | beam.Impulse()
    assert not asked
    beam.Pipeline(runner="FnApiRunner") | beam.Impulse()
    assert asked


def test_a_job_server_that_was_started_is_stopped():
    stopped = []
    server = types.SimpleNamespace(stop=lambda: stopped.append(True))
    runner = types.SimpleNamespace(default_job_server=(make := lambda _: server))
    with patches.job_server_stopped(runner):
        assert runner.default_job_server(None) is server and not stopped
    assert stopped == [True] and runner.default_job_server is make


def test_servers_are_bound_to_loopback(monkeypatch):
    bound, module = [], types.SimpleNamespace(grpc=grpc)
    server = types.SimpleNamespace(add_insecure_port=bound.append)
    monkeypatch.setattr(grpc, "server", lambda: server)
    with patches.on_loopback(module):
        module.grpc.server().add_insecure_port("[::]:0")
    assert bound == ["127.0.0.1:0"] and module.grpc is grpc


def test_the_death_of_a_worker_is_reported():
    deaths, hook = [], threading.excepthook
    with patches.workers_supervised(deaths.append):
        thread = threading.Thread(target=lambda: 1 / 0, name="run_worker")
        thread.start()
        thread.join()
    assert [type(death) for death in deaths] == [RunError]
    assert threading.excepthook is hook and local_job_service.subprocess is subprocess


def test_a_run_leaves_the_process_as_it_was(tmp_path):
    def state():
        loggers = logging.root.manager.loggerDict.values()
        filters = [each for logger in loggers for each in getattr(logger, "filters", ())]
        return dict(os.environ), filters, gc.isenabled()

    import tensorflow  # noqa: F401  it sets variables of its own

    before = state()
    job = {"input": write_csv(tmp_path / "d.csv", {"x": [1, "bad"]}), "features": ["x"]}
    with pytest.raises(DataError):
        beam_jobs.run(job | {"output": tmp_path / "out"})
    assert state() == before
