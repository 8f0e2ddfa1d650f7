#!/usr/bin/env bash
# From the project's folder, with its environment active:
#   sbatch infra/slurm.sbatch all --preset gpu --data photos/
# The arguments are those of `python -m pipeline.run`. Flags of sbatch, such as --gpus-per-node, outrank these lines.
#SBATCH --job-name=hae
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --mem=96G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
if ((${#nodes[@]} == 1)); then
  head=127.0.0.1
  export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo
else
  head=$(getent ahostsv4 "${nodes[0]}" | awk 'NR == 1 { print $1 }')
fi
# Jobs that share a node get different ports. Ray keeps sockets in its folder, whose path must be short.
port=$((20000 + SLURM_JOB_ID % 10000))
scratch=$(mktemp -d /tmp/hae-XXXXXX)
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 RAY_worker_niceness=0

# Ray's head probes the clouds' metadata addresses unless its home has this file. The workers keep the user's files.
echo '{}' >"$scratch/ray_bootstrap_config.yaml"
export HAE_CACHE=${HAE_CACHE:-$HOME/.cache/hae} AWS_CONFIG_FILE=${AWS_CONFIG_FILE:-$HOME/.aws/config}
export AWS_SHARED_CREDENTIALS_FILE=${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}

steps=()
start_ray() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" --overlap --quiet \
    env HOME="$scratch" ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
    --object-store-memory=$((1 << 29)) --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 \
    "${@:2}" >/dev/null &
  steps+=($!)
}
await_nodes() {
  local count='import ray, sys; ray.init(logging_level=40); sys.exit(len(ray.nodes()) < int(sys.argv[1]))'
  for _ in {1..60}; do
    RAY_ADDRESS=$head:$port timeout 60 python -c "$count" "$1" 2>/dev/null && return
    kill -0 "${steps[@]}" && sleep 2 || break
  done
  echo "error: Ray did not start on $1 node(s)" >&2
  return 1
}
stop_ray() {
  kill "${steps[@]}" 2>/dev/null || true
  wait
  rm -rf "$scratch"
}
trap stop_ray EXIT

# Slurm sends USR1 before the time limit. The run then writes a checkpoint and exits, and the job queues again.
driver=
out_of_time=
trap 'out_of_time=1; [ -z "$driver" ] || kill "$driver"' USR1

start_ray "${nodes[0]}" --head --node-ip-address="$head" --port="$port" --temp-dir="$scratch" \
  --include-dashboard=false --disable-usage-stats
await_nodes 1
for node in "${nodes[@]:1}"; do start_ray "$node" --address="$head:$port"; done
((${#nodes[@]} == 1)) || await_nodes "${#nodes[@]}"

status=1
if [ -z "$out_of_time" ]; then
  RAY_ADDRESS=$head:$port python -m pipeline.run --cluster.grace_seconds=100 "$@" &
  driver=$!
  # A trapped signal ends `wait` early.
  while kill -0 "$driver" 2>/dev/null; do wait "$driver" || true; done
  wait "$driver" && status=0 || status=$?
fi
if ((status)) && [ -n "$out_of_time" ]; then
  echo "the time limit is near: job $SLURM_JOB_ID goes back into the queue, and will go on from its checkpoint"
  stop_ray # Requeuing kills this script.
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
