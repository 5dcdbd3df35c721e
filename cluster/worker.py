"""Start a Python worker for Beam's PROCESS environment.

This stands in for the boot program of Beam's worker image, which the Python package does not
include: it asks the runner for the job's options and staged files, installs the staged packages,
and runs the SDK harness. Nothing is downloaded, so the interpreter must already have every
dependency, and ``--requirements_file`` has no effect.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import grpc
from apache_beam.portability.api import (
    beam_artifact_api_pb2,
    beam_artifact_api_pb2_grpc,
    beam_provision_api_pb2,
    beam_provision_api_pb2_grpc,
    beam_runner_api_pb2,
)
from apache_beam.runners.portability import stager
from apache_beam.runners.worker import sdk_worker_main
from google.protobuf import json_format, text_format

Metadata = list[tuple[str, str]]


def provision(endpoint: str, metadata: Metadata) -> beam_provision_api_pb2.ProvisionInfo:
    with grpc.insecure_channel(endpoint) as channel:
        service = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
        request = beam_provision_api_pb2.GetProvisionInfoRequest()
        return service.GetProvisionInfo(request, metadata=metadata).info


def fetch(info: beam_provision_api_pb2.ProvisionInfo, metadata: Metadata, staged: Path) -> None:
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(info.artifact_endpoint.url, options) as channel:
        service = beam_artifact_api_pb2_grpc.ArtifactRetrievalServiceStub(channel)
        for artifact in info.dependencies:
            if artifact.role_urn != "beam:artifact:role:staging_to:v1":
                continue
            role = beam_runner_api_pb2.ArtifactStagingToRolePayload.FromString(
                artifact.role_payload
            )
            request = beam_artifact_api_pb2.GetArtifactRequest(artifact=artifact)
            with (staged / Path(role.staged_name).name).open("wb") as file:
                for chunk in service.GetArtifact(request, metadata=metadata):
                    file.write(chunk.data)


def install(staged: Path, site: Path) -> None:
    """Install what ``--extra_package`` and ``--setup_file`` staged, in the image's order."""
    listing = staged / stager.EXTRA_PACKAGES_FILE
    names = listing.read_text().splitlines() if listing.exists() else []
    if (staged / stager.WORKFLOW_TARBALL_FILE).exists():
        names.append(stager.WORKFLOW_TARBALL_FILE)
    for name in names:
        if name.endswith(".whl"):
            # Unpacking is enough to import a wheel, and works in an environment without pip.
            with zipfile.ZipFile(staged / name) as wheel:
                wheel.extractall(site)
        else:
            offline = ["--no-index", "--no-deps", "--no-build-isolation"]
            pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install"]
            subprocess.run([*pip, *offline, "--target", site, staged / name], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--id", required=True)
    parser.add_argument("--provision_endpoint", required=True)
    args, _ = parser.parse_known_args()
    metadata = [("worker_id", args.id)]

    # A directory for each worker, so that none sees what another job staged.
    home = Path(tempfile.mkdtemp(prefix="worker-"))
    staged, site = home / "staged", home / "site"
    staged.mkdir()
    site.mkdir()
    os.chdir(home)

    info = provision(args.provision_endpoint, metadata)
    fetch(info, metadata, staged)
    install(staged, site)
    sys.path.insert(0, str(site))
    importlib.invalidate_caches()

    options = home / "options.json"
    options.write_text(json_format.MessageToJson(info.pipeline_options))
    os.environ.update(
        WORKER_ID=args.id,
        PYTHONPATH=str(site),
        PIPELINE_OPTIONS_FILE=str(options),
        SEMI_PERSISTENT_DIRECTORY=str(home),
        RUNNER_CAPABILITIES=" ".join(info.runner_capabilities),
        LOGGING_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.logging_endpoint),
        CONTROL_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.control_endpoint),
    )
    sdk_worker_main.main([])


if __name__ == "__main__":
    main()
