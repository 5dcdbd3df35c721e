#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<'END'
Usage: cluster.sh setup|start|stop|status flink|spark|s3

Runs a real cluster on 127.0.0.1, for tests.

  flink   a JobManager, two TaskManagers of one slot each, and Beam's job server
  spark   Beam's job server, with Spark's local[2] inside it
  s3      SeaweedFS, with one bucket and throw-away credentials

  setup   fetch what the service needs; start does so too on first use
  start   wait until it is ready, then print its endpoints, pids and Beam options
          as JSON, which is also kept in STATE/SERVICE/endpoints.json
  stop    end its processes and delete its data; logs stay in STATE/SERVICE
  status  list its processes; exit with 3 unless all of them are running

Environment:
  BEAM_JOBS_CLUSTER_DIR    STATE (default: .cluster in the checkout)
  BEAM_JOBS_PYTHON         this script's Python (default: the checkout's .venv, or python3)
  BEAM_JOBS_WORKER_PYTHON  the workers' Python (default: BEAM_JOBS_PYTHON)
  XDG_CACHE_HOME           downloads go to beam-jobs in here (default: ~/.cache)
END
}

die() {
  echo "cluster.sh: $*" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || die "$service needs $1, which is not on PATH. $2"
}

absolute() {
  case $1 in
    /*) echo "$1" ;;
    *) echo "$PWD/$1" ;;
  esac
}

# Links stay unresolved, as a virtual environment's Python is one.
find_python() {
  local found
  found=$(command -v "$1") || die "no Python at $1"
  absolute "$found"
}

# Downloads

# Sets $built to a cache entry, first filling it with the given function if it is absent. The link
# appears last, so an interrupted or concurrent build is never taken for a finished one.
cached() {
  local work
  built=$cache/$1
  [[ -e $built ]] && return
  mkdir -p "$cache"
  work=$(mktemp -d "$built.XXXXXX")
  echo "Fetching $service into $cache (first use only)" >&2
  if ! "$2" "$work" >"$work.log" 2>&1; then
    tail -n 20 "$work.log" >&2
    rm -rf "$work"
    die "could not set up $service; see $work.log"
  fi
  rm "$work.log"
  if [[ -e $built ]]; then rm -rf "$work"; else ln -sfn "$work" "$built"; fi
}

build_jars() {
  mvn --batch-mode --file "$here/$service/pom.xml" -DincludeScope=runtime \
    -DoutputDirectory="$1/lib" \
    org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies &&
    javac -proc:none -cp "$1/lib/*" -d "$1/agent" "$here/ClusterAgent.java" &&
    echo "Premain-Class: ClusterAgent" >"$1/manifest" &&
    jar cfm "$1/agent.jar" "$1/manifest" -C "$1/agent" .
}

setup_jars() {
  local key tool
  need java "Install a JDK, version 17."
  key=$service-$(cat "$here/$service/pom.xml" "$here/ClusterAgent.java" | cksum | cut -d' ' -f1)
  if [[ ! -e $cache/$key ]]; then
    need mvn "Install Apache Maven."
    for tool in javac jar; do need "$tool" "Install a full JDK, version 17."; done
  fi
  cached "$key" build_jars
}

build_weed() {
  micromamba create --yes --prefix "$1/env" --override-channels --channel conda-forge seaweedfs
}

setup_flink() { setup_jars; }

setup_spark() { setup_jars; }

setup_s3() {
  weed=$(command -v weed) && return
  [[ -e $cache/seaweedfs ]] || command -v micromamba >/dev/null ||
    die "s3 needs SeaweedFS. Put its 'weed' program on PATH (conda install -c conda-forge" \
      "seaweedfs, or brew install seaweedfs), or install micromamba and this script will fetch it."
  cached seaweedfs build_weed
  weed=$built/env/bin/weed
}

# Processes

# Job control gives each process a group of its own, which its Python workers inherit.
launch() {
  local name=$1
  shift
  set -m
  (cd "$scratch" && exec nohup "$@") </dev/null >"$dir/$name.log" 2>&1 &
  set +m
  echo $! >"$dir/$name.pid"
  disown
}

# Succeeds if a live process of ours has the given pid or pgid. All of ours name the scratch
# directory in their arguments, which tells them from a stranger that was given an old number.
alive() {
  [[ -n $scratch ]] && ps -A -ww -o "$1=" -o args= |
    MARK=${scratch##*/} awk -v id="$2" \
      '$1 == id && index($0, ENVIRON["MARK"]) { found = 1 } END { exit !found }'
}

status() {
  local file pid state result=0
  [[ -f $dir/endpoints.json ]] || { echo "$service is not running" && return 3; }
  for file in "$dir"/*.pid; do
    pid=$(<"$file")
    if alive pid "$pid"; then state=running; else state=dead result=3; fi
    echo "$(basename "$file" .pid) $pid $state"
  done
  return $result
}

# Nothing here is worth a clean shutdown, since the data is deleted next.
stop() {
  local file pid port deadline=$((SECONDS + 30))
  for file in "$dir"/*.pid; do
    pid=$(<"$file")
    while alive pgid "$pid"; do
      ((SECONDS < deadline)) || die "process group $pid does not end"
      kill -KILL -- "-$pid" 2>/dev/null || true
      sleep 0.2
    done
    rm "$file"
  done
  [[ $scratch != */beam-jobs-"$service".* ]] || rm -rf "$scratch"
  # SeaweedFS has no option to put these sockets elsewhere.
  if [[ -f $dir/ports ]]; then
    while read -r port; do rm -f /tmp/seaweedfs-*-grpc-"$port".sock; done <"$dir/ports"
  fi
  rm -f "$dir/endpoints.json" "$dir/scratch" "$dir/ports"
}

wait_until() {
  local file deadline=$((SECONDS + 180))
  until "$@" >"$dir/wait.log" 2>&1; do
    sleep 0.5
    for file in "$dir"/*.pid; do
      alive pid "$(<"$file")" && continue
      tail -n 20 "${file%.pid}.log" >&2
      die "$(basename "$file" .pid) ended while starting; see ${file%.pid}.log"
    done
    ((SECONDS < deadline)) || die "$service was not ready in time; see the logs in $dir"
  done
}

# Below the range that the kernel hands out, so that no outgoing connection takes one meanwhile.
free_ports() {
  "$python" - "$1" <<'END'
import random, socket, sys

ports = []
for port in random.sample(range(15000, 32000), 1000):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            continue
    ports.append(port)
    if len(ports) == int(sys.argv[1]):
        break
print(*ports)
END
}

listening() {
  (: <"/dev/tcp/127.0.0.1/$1")
}

# Arguments that begin with -- are Beam options; the others are KEY=VALUE.
write_endpoints() {
  "$python" - "$dir" "$@" <<'END'
import json, pathlib, sys

state, arguments = pathlib.Path(sys.argv[1]), sys.argv[2:]
result = dict(a.split("=", 1) for a in arguments if not a.startswith("--"))
result["logs"] = str(state)
result["pids"] = {file.stem: int(file.read_text()) for file in sorted(state.glob("*.pid"))}
result["beam_options"] = [a for a in arguments if a.startswith("--")]
(state / "endpoints.json").write_text(json.dumps(result, indent=2) + "\n")
END
}

# Flink and Spark

# Sets $jvm and $portable_options.
prepare_runner() {
  local package worker_python
  worker_python=$(find_python "${BEAM_JOBS_WORKER_PYTHON:-$python}")
  "$worker_python" -I -c \
    'import importlib.util as u; raise SystemExit(not u.find_spec("apache_beam"))' ||
    die "$worker_python has no apache_beam; set BEAM_JOBS_WORKER_PYTHON to a Python that has"

  # Workers run from a copy and in isolated mode, so that nothing leads them to the checkout.
  cp "$here/worker.py" "$scratch/worker.py"
  cat >"$scratch/worker" <<END
#!/usr/bin/env bash
export TMPDIR=$(printf %q "$scratch") no_grpc_proxy=localhost,127.0.0.1
python=$(printf %q "$worker_python")
exec "\${BEAM_JOBS_WORKER_PYTHON:-\$python}" -I "\$TMPDIR/worker.py" "\$@" \\
  >>$(printf %q "$dir/workers.log") 2>&1
END
  chmod +x "$scratch/worker"
  unset BEAM_JOBS_WORKER_PYTHON PYTHONPATH

  # With a hosts file of its own, Java never asks DNS and takes this machine for 127.0.0.1.
  echo "127.0.0.1 localhost $HOSTNAME" >"$scratch/hosts"
  jvm=(
    java -cp "$built/lib/*" "-javaagent:$built/agent.jar"
    -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData
    "-Djava.io.tmpdir=$scratch" "-Djdk.net.hosts.file=$scratch/hosts"
    -Djava.net.preferIPv4Stack=true
    # A job's graph is serialized recursively; a hundred stages overflow the default stack.
    -Xss16m
  )
  # Flink's and Spark's serializers reflect on the JDK's own classes.
  for package in java.io java.lang java.lang.invoke java.lang.reflect java.net java.nio java.text \
    java.time java.util java.util.concurrent java.util.concurrent.atomic \
    java.util.concurrent.locks sun.nio.ch; do
    jvm+=("--add-opens=java.base/$package=ALL-UNNAMED")
  done

  portable_options=(
    --runner=PortableRunner
    "--job_endpoint=127.0.0.1:$job_port"
    --environment_type=PROCESS
    "--environment_options=process_command=$scratch/worker"
    # Otherwise a worker is stopped between stages, and imports TensorFlow again for the next.
    --environment_cache_millis=30000
    --sdk_location=container
  )
}

# Paths go in arguments of their own, as its parser misreads --name=value with a space in it.
launch_job_server() {
  launch job-server "${jvm[@]}" "$@" --job-host=127.0.0.1 "--job-port=$job_port" \
    --artifact-port=0 --expansion-port=-1 --artifacts-dir "$scratch/artifacts"
}

flink_has_two_slots() {
  "$python" - "$1" <<'END'
import http.client, json, sys

connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=5)
connection.request("GET", "/overview")
sys.exit(json.load(connection.getresponse())["slots-total"] != 2)
END
}

start_flink() {
  local rpc_port rest_port job_port name
  read -r rpc_port rest_port job_port < <(free_ports 3)
  prepare_runner
  jvm+=(-Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss)

  mkdir "$scratch/conf"
  cat "$here/flink/config.yaml" - >"$scratch/conf/config.yaml" <<END
jobmanager.rpc.port: $rpc_port
rest.port: $rest_port
END
  launch jobmanager "${jvm[@]}" -Xmx768m \
    org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint \
    --configDir "$scratch/conf"
  for name in taskmanager-1 taskmanager-2; do
    launch "$name" "${jvm[@]}" -Xmx1g org.apache.flink.runtime.taskexecutor.TaskManagerRunner \
      --configDir "$scratch/conf" -D "taskmanager.resource-id=$name"
  done
  launch_job_server -Xmx768m org.apache.beam.runners.flink.FlinkJobServerDriver \
    "--flink-master=127.0.0.1:$rest_port" --flink-conf-dir "$scratch/conf"
  wait_until listening "$job_port"
  wait_until flink_has_two_slots "$rest_port"

  # Blocking exchanges let any number of stages take turns in two slots, or in the one that is left.
  # Python calls that option unparseable, but passes it on once the job server has described it.
  write_endpoints "job_endpoint=127.0.0.1:$job_port" "rest_url=http://127.0.0.1:$rest_port" \
    "${portable_options[@]}" --parallelism=2 --execution_mode_for_batch=BATCH_FORCED
}

start_spark() {
  local job_port
  job_port=$(free_ports 1)
  prepare_runner
  export SPARK_LOCAL_IP=127.0.0.1
  launch_job_server -Xmx2g -Dspark.ui.enabled=false -Dspark.driver.host=127.0.0.1 \
    org.apache.beam.runners.spark.SparkJobServerDriver '--spark-master-url=local[2]'
  wait_until listening "$job_port"
  write_endpoints "job_endpoint=127.0.0.1:$job_port" "${portable_options[@]}"
}

# S3

# The gateway answers before the volume server has joined, so only a write shows that it is ready.
s3_accepts_writes() {
  no_proxy=127.0.0.1 "$python" - "$@" <<'END'
import sys

import boto3
from botocore.config import Config

url, region, key, secret, bucket = sys.argv[1:]
client = boto3.client(
    "s3",
    endpoint_url=url,
    region_name=region,
    aws_access_key_id=key,
    aws_secret_access_key=secret,
    config=Config(read_timeout=20, retries={"max_attempts": 0}),
)
if bucket not in [entry["Name"] for entry in client.list_buckets()["Buckets"]]:
    client.create_bucket(Bucket=bucket)
client.put_object(Bucket=bucket, Key="ready", Body=b"ready" * 1000)
client.delete_object(Bucket=bucket, Key="ready")
END
}

start_s3() {
  local ports url secret key=beam-jobs bucket=beam-jobs region=us-east-1
  "$python" -c 'import boto3' 2>/dev/null ||
    die "$python has no boto3; install it, or set BEAM_JOBS_PYTHON to a Python that has it"
  read -r -a ports < <(free_ports 8)
  printf '%s\n' "${ports[@]}" >"$dir/ports"
  url=http://127.0.0.1:${ports[6]}
  secret=$("$python" -c 'import secrets; print(secrets.token_hex(16))')
  cat >"$scratch/s3.json" <<END
{"identities": [{
  "name": "$key",
  "credentials": [{"accessKey": "$key", "secretKey": "$secret"}],
  "actions": ["Admin", "Read", "List", "Tagging", "Write"]
}]}
END
  # SeaweedFS would adopt the user's real credentials as a second identity.
  unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_PROFILE
  launch seaweedfs "$weed" -logtostderr server "-dir=$scratch" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=64 \
    -volume.minFreeSpace=100MiB \
    "-master.port=${ports[0]}" "-master.port.grpc=${ports[1]}" \
    "-volume.port=${ports[2]}" "-volume.port.grpc=${ports[3]}" \
    "-filer.port=${ports[4]}" "-filer.port.grpc=${ports[5]}" -filer.localSocket=filer.sock \
    -s3 "-s3.port=${ports[6]}" "-s3.port.grpc=${ports[7]}" -s3.localSocket=s3.sock \
    -s3.port.iceberg=0 "-s3.config=$scratch/s3.json"
  wait_until listening "${ports[6]}"
  wait_until s3_accepts_writes "$url" "$region" "$key" "$secret" "$bucket"
  write_endpoints "endpoint_url=$url" "region=$region" "bucket=$bucket" \
    "access_key_id=$key" "secret_access_key=$secret" \
    "--s3_endpoint_url=$url" "--s3_region_name=$region" \
    "--s3_access_key_id=$key" "--s3_secret_access_key=$secret"
}

start() {
  if ! status >/dev/null; then
    stop
    "setup_$service"
    python=$root/.venv/bin/python
    [[ -x $python ]] || python=python3
    python=$(find_python "${BEAM_JOBS_PYTHON:-$python}")
    mkdir -p "$dir"
    rm -f "$dir"/*.log
    scratch=$(mktemp -d "$(absolute "${TMPDIR:-/tmp}")/beam-jobs-$service.XXXXXX")
    echo "$scratch" >"$dir/scratch"
    # Google's and Amazon's libraries look for a cloud metadata server unless told not to.
    export NO_GCE_CHECK=true AWS_EC2_METADATA_DISABLED=true
    trap stop EXIT
    trap 'exit 1' HUP INT TERM
    "start_$service"
    trap - EXIT
  fi
  cat "$dir/endpoints.json"
}

if [[ $* == -h || $* == --help ]]; then
  usage
  exit
elif ! [[ $# == 2 && $1 =~ ^(setup|start|stop|status)$ && $2 =~ ^(flink|spark|s3)$ ]]; then
  usage >&2
  exit 2
fi

shopt -s nullglob
service=$2
here=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(dirname "$here")
cache=$(absolute "${XDG_CACHE_HOME:-$HOME/.cache}")/beam-jobs
dir=$(absolute "${BEAM_JOBS_CLUSTER_DIR:-$root/.cluster}")/$service
# Data and working directories are kept apart from the state, which may be inside the checkout.
scratch=$(cat "$dir/scratch" 2>/dev/null || true)

need ps "Install procps."
case $1 in
  setup) "setup_$service" ;;
  *) "$1" ;;
esac
