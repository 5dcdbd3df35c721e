import os
import signal

import pytest

from tests.runtime import jobs
from tests.support import command

pytestmark = pytest.mark.cluster


def test_all_stages(spark, tmp_path, windowed_locally):
    jobs.assert_succeeds(jobs.start(jobs.write_job(tmp_path, jobs.WINDOWED), *spark.beam_options))
    jobs.assert_same_dataset(tmp_path / "out", windowed_locally)


def test_bad_data_exits_with_3(spark, tmp_path):
    job = jobs.write_job(tmp_path, jobs.PLAIN)
    (tmp_path / "data/part-4.csv").write_text("temp,step\n1.5,1\nwarm,2\n")
    result = command("run", job, *spark.beam_options)
    jobs.assert_fails_briefly(result, 3, "part-4.csv, row 2, column 'temp', value 'warm'")
    assert not jobs.files_in(tmp_path / "out")


@pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs /proc")
def test_a_work_folder_that_only_the_driver_sees(spark, tmp_path):
    # Like a path on the driver's own disk, this is another folder in each process.
    private = "output.work_dir=/proc/self/cwd/private"
    job = jobs.write_job(tmp_path, jobs.PLAIN)
    result = command("run", job, "--set", private, *spark.beam_options, cwd=tmp_path)
    jobs.assert_fails_briefly(result, 2, "A worker cannot reach /proc/self/cwd/private/run-")
    assert not jobs.files_in(tmp_path / "out")
    assert not jobs.files_in(tmp_path / "private")


def test_workers_that_lack_a_dependency(spark, tmp_path, python_without_pydantic):
    variable = f"BEAM_JOBS_WORKER_PYTHON={python_without_pydantic}"
    options = [*spark.beam_options, f"--environment_options=process_variables={variable}"]
    result = command("run", jobs.write_job(tmp_path, jobs.PLAIN), *options)
    jobs.assert_fails_briefly(result, 2, "A worker has no module pydantic.")


def test_the_job_server_dies(spark, tmp_path, windowed_locally):
    """Last, as it does not come back."""
    process = jobs.start(jobs.write_job(tmp_path, jobs.WINDOWED), *spark.beam_options)
    jobs.wait_for(lambda: list(tmp_path.glob("out/*/work/read/*.arrow")), process)
    os.killpg(spark.pids["job-server"], signal.SIGKILL)
    jobs.assert_fails_briefly(jobs.finish(process), 1, f"The job server at {spark.job_endpoint}")
    assert not (tmp_path / "out/manifest.json").exists()

    # What it kept is for the next attempt, which leaves none of it behind.
    jobs.assert_succeeds(jobs.start(tmp_path / "job.yaml"))
    jobs.assert_same_dataset(tmp_path / "out", windowed_locally)
    assert not list(tmp_path.glob("out/*/work"))
