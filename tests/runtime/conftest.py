import pytest

from tests.runtime import jobs


@pytest.fixture(scope="session")
def plain_locally(tmp_path_factory):
    return jobs.run_locally(tmp_path_factory.mktemp("local"), jobs.PLAIN)
