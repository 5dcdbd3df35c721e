# A worker image for Dataflow, or for Flink and Spark with --environment_type=DOCKER.
# NOT RUN: it has been neither built nor used. From the root of the checkout:
#
#   docker build --platform linux/amd64 --file cluster/Dockerfile --tag IMAGE .

# Python's minor version and Beam's version must be those of the machine that starts the job.
ARG PYTHON=3.11
FROM apache/beam_python${PYTHON}_sdk:2.77.0

# Only the dependencies stay. Each job brings its own copy of beam_jobs, so the image need not be
# built again when that changes. Install here whatever your preprocessing_fn imports.
COPY setup.py pyproject.toml README.md constraints.txt /tmp/source/
COPY beam_jobs/__init__.py /tmp/source/beam_jobs/
RUN pip install --no-cache-dir --constraint /tmp/source/constraints.txt "/tmp/source[s3,tokenizers]" \
    && pip uninstall --yes beam-jobs \
    && rm -r /tmp/source
