"""Which runners and options are taken, and that a refusal comes before anything is contacted."""

import socket

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

import beam_jobs
from beam_jobs.cli.main import main
from beam_jobs.errors import JobError, RunError
from beam_jobs.runtime import runners
from tests.runtime import jobs

DATAFLOW = ["--runner=DataflowRunner", "--project=p", "--region=r", "--temp_location=gs://b/t"]


@pytest.fixture
def no_pipeline(monkeypatch):
    """Beam contacts Google as soon as a Dataflow pipeline is made."""
    monkeypatch.setattr(beam.Pipeline, "__init__", lambda *_, **__: pytest.fail("It was made."))


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--runner=DirectRunner"],
        ["--runner", "direct"],
        ["--runner=apache_beam.runners.direct.direct_runner.SwitchingDirectRunner"],
    ],
)
def test_the_direct_runner_is_its_batch_engine_and_never_prism(arguments):
    assert isinstance(runners.make_pipeline(arguments).runner, FnApiRunner)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--runner=DaskRunner"], "DaskRunner is refused"),
        (["--runner=apache_beam.runners.dask.dask_runner.DaskRunner"], "DaskRunner is refused"),
        (["--direct_num_wrokers=2"], "Did you mean '--direct_num_workers'?"),
        (["--runer=FlinkRunner"], "Did you mean '--runner'?"),
        (["--direct_running_mode=fast"], "invalid choice"),
        (["--streaming"], "batch job"),
        (["--runner=PortableRunner"], "--job_endpoint"),
        (["--runner=FlinkRunner"], "--flink_job_server_jar"),
        (["--runner=SparkRunner"], "--spark_job_server_jar"),
        (["--runner=FlinkRunner", "--flink_job_server_jar=absent.jar"], "no file absent.jar"),
        (["--runner=FlinkRunner", "--workers=2"], "--workers is for the DirectRunner"),
        (DATAFLOW, "Dataflow's workers cannot reach"),
    ],
)
def test_refusals_exit_with_2(arguments, phrase, tmp_path, capfd, no_pipeline):
    assert main(["run", str(jobs.write_job(tmp_path, jobs.PLAIN)), *arguments]) == 2
    assert phrase in capfd.readouterr().err
    assert not (tmp_path / "out").exists()


def test_dataflow_needs_every_path_to_be_remote(no_pipeline):
    with pytest.raises(JobError, match="cannot reach /scratch"):
        runners.make_pipeline(DATAFLOW, paths=["gs://b/in", "gs://b/out", "/scratch"])


def test_an_unknown_runner():
    with pytest.raises(JobError, match="FlunkRunner"):
        runners.make_pipeline(["--runner=FlunkRunner"])


def test_a_work_folder_that_cannot_be_made(tmp_path):
    job = jobs.write_job(tmp_path, jobs.PLAIN, output={"path": "out", "work_dir": "job.yaml/work"})
    with pytest.raises(JobError, match="Cannot write to the work folder"):
        beam_jobs.run(job)
    assert not jobs.files_in(tmp_path / "out")


def test_a_job_server_that_does_not_answer(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        endpoint = f"127.0.0.1:{silent.getsockname()[1]}"
        options = ["--runner=PortableRunner", f"--job_endpoint={endpoint}"]
        options += ["--job_server_timeout=1", "--environment_type=LOOPBACK"]
        with pytest.raises(RunError, match=f"{endpoint} does not answer"):
            beam_jobs.run(jobs.write_job(tmp_path, jobs.PLAIN), beam_args=options)
    assert not jobs.files_in(tmp_path / "out")
