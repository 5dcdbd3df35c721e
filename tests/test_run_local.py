"""run_local.sh in a checkout of its own, with stand-ins for Python and the installers.

A real set-up downloads gigabytes; .ci/run does one.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT

# Makes a virtual environment out of copies of itself, logs the slow steps instead of taking them,
# and leaves every other question to the real Python.
STAND_IN = r"""#!/usr/bin/env bash
install() {
  echo "$*" >>"$LOG"
  [[ $FAILING != *"$1"* ]] || exit 1
  echo "the installer's chatter"
  if [[ -n $GATE ]]; then
    echo "at the gate" >&2
    until [[ -e $GATE ]]; do sleep 0.02; done
  fi
  cp "$0" "${0%/*}/beam-jobs"
}
case "${0##*/} $*" in
  "python -m venv "*)
    echo venv >>"$LOG"
    mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp "$0" "$3/bin/uv" ;;
  "python -m pip install "*) install pip "$@" ;;
  "uv pip install "*) install uv "$@" ;;
  "uv "* | "python -m pip "* | *"import beam_jobs"*) ;;
  *_base_executable*) echo "$STAND_IN" ;;
  "python -c "* | "python --version") exec "$REAL_PYTHON" -S "$@" ;;
  *) printf '%s\n' $$ "$PWD" "${0##*/}" "$@"; exit "${EXIT_CODE:-0}" ;;
esac
"""


def write_program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class Checkout:
    def __init__(self, folder):
        self.caller, self.root, self.log = folder, folder / "my checkout", folder / "log"
        self.root.mkdir()
        for name in ("run_local.sh", "setup.py", "constraints.txt"):
            shutil.copy(ROOT / name, self.root)
        python = str(write_program(folder / "stand in" / "python", STAND_IN))
        self.environment = os.environ | {
            "PYTHON": python,
            "STAND_IN": python,
            "REAL_PYTHON": sys.executable,
            "LOG": str(self.log),
        }

    def start(self, *arguments, script=None, **environment):
        return subprocess.Popen(
            [script or self.root / "run_local.sh", *arguments],
            cwd=self.caller,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        process.out, process.errors = process.communicate(timeout=60)
        return process

    def steps(self):
        """The slow steps that were taken since the last call."""
        steps = self.log.read_text().splitlines() if self.log.exists() else []
        self.log.write_text("")
        return steps


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path.resolve())


def wait_for(process, text):
    assert any(text in line for line in process.stderr), f"it ended without saying {text!r}"


def test_a_job_takes_over_the_process_in_the_callers_folder(checkout):
    link = checkout.caller / "link"
    link.symlink_to("my checkout/run_local.sh")
    done = checkout.run("my job.yaml", "--json", script=link, EXIT_CODE="3")
    command = ["beam-jobs", "run", "my job.yaml", "--json"]
    assert done.out.splitlines() == [str(done.pid), str(checkout.caller), *command]
    assert done.returncode == 3
    assert "chatter" in done.errors


@pytest.mark.parametrize(
    ("arguments", "command"),
    [([], ["examples.run_all"]), (["--test", "-m", "cluster"], ["pytest", "-m", "cluster"])],
)
def test_examples_and_tests_run_in_the_checkout(checkout, arguments, command):
    lines = checkout.run(*arguments).out.splitlines()
    assert lines[1:] == [str(checkout.root), "python", "-m", *command]


def test_set_up_is_redone_only_for_other_requirements(checkout):
    checkout.run()
    assert checkout.steps()[0] == "venv"
    assert (checkout.run().errors, checkout.steps()) == ("", [])

    checkout.run("--test")
    assert checkout.steps()[0].endswith("--editable .[test,lint]")
    for name in ("setup.py", "constraints.txt"):
        with open(checkout.root / name, "a") as file:
            file.write("# changed\n")
        checkout.run()
        assert checkout.steps()[0].endswith("--editable .[test,lint]")
    assert (checkout.run("--test").errors, checkout.steps()) == ("", [])


def test_a_moved_checkout_gets_a_new_environment(checkout):
    checkout.run()
    checkout.steps()
    checkout.root = checkout.root.rename(checkout.caller / "elsewhere")
    assert checkout.run().returncode == 0
    assert checkout.steps()[0] == "venv"


def test_a_killed_set_up_is_done_again(checkout):
    process = checkout.start(GATE=str(checkout.caller / "gate"))
    try:
        wait_for(process, "at the gate")
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    checkout.steps()
    assert checkout.run().returncode == 0
    assert "--force-reinstall" in checkout.steps()[0]


def test_two_at_once_set_up_once(checkout):
    gate = checkout.caller / "gate"
    try:
        first = checkout.start(GATE=str(gate))
        wait_for(first, "at the gate")
        second = checkout.start()
        wait_for(second, "waiting for another set-up")
    finally:
        gate.touch()
    for process in (first, second):
        assert "examples.run_all" in process.communicate(timeout=60)[0]
    assert [step.split()[0] for step in checkout.steps()] == ["venv", "uv", "uv"]


def test_pip_steps_in_for_uv_and_a_failure_of_both_is_not_remembered(checkout):
    failed = checkout.run(FAILING="uv pip")
    assert (failed.returncode, failed.out) == (1, "")
    assert "could not install" in failed.errors
    checkout.steps()
    assert checkout.run(FAILING="uv").returncode == 0
    assert [step.split()[0] for step in checkout.steps()] == ["uv", "pip", "uv", "pip"]


@pytest.mark.parametrize("version", [(3, 9), (3, 14)])
def test_an_unsupported_python_is_refused(checkout, version):
    pretend = f"import sys; sys.version_info = {version}"
    other = write_program(
        checkout.caller / "other",
        f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -c "import platform; {pretend}; $2"',
    )
    done = checkout.run(PYTHON=str(other))
    assert done.returncode == 1
    assert done.errors.endswith("need CPython 3.10 to 3.13.\n")
    assert not (checkout.root / ".venv").exists()


def test_an_unsupported_platform_is_refused(checkout):
    uname = write_program(checkout.caller / "bin" / "uname", "#!/bin/sh\necho Linux aarch64")
    done = checkout.run(PATH=f"{uname.parent}:{os.environ['PATH']}")
    assert done.returncode == 1
    assert "Linux aarch64 is not supported" in done.errors
    assert checkout.steps() == []


def test_help_and_a_mistake_need_no_set_up(checkout):
    assert "Usage" in checkout.run("--help").out
    assert checkout.run("--tset").returncode == 2
    assert checkout.steps() == []
