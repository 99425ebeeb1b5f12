#!/usr/bin/env bash
# The body of `make cluster`, which builds the binaries and runs this under examples/broker.sh.
set -euo pipefail
cd "$(dirname "$0")/../.."

data=$(mktemp -d "${TMPDIR:-/tmp}/sluice-cluster.XXXXXX")
servers='' hosts='' feed=''

# The hosts drain while NATS is still there. Any of these may have been killed or frozen by hand.
stop() {
	trap '' INT TERM HUP
	exec 2>/dev/null
	for group in "$feed $hosts" "$servers"; do
		for pid in $group; do kill "$pid" && kill -CONT "$pid" || true; done
		for pid in $group; do wait "$pid" || true; done
	done
	rm -rf "$data"
}
trap stop EXIT
trap 'exit 0' INT TERM HUP

# await NAME PID COMMAND... waits for COMMAND to succeed, and shows NAME's log if that process ends first.
await() {
	local name=$1 pid=$2 deadline=$((SECONDS + 60))
	shift 2
	until "$@" >/dev/null 2>&1; do
		if ! kill -0 "$pid" 2>/dev/null || [ "$SECONDS" -ge "$deadline" ]; then
			cat "$data/$name.log" >&2
			echo "$name did not start; its log is above." >&2
			exit 1
		fi
		sleep 0.2
	done
}

# The feed needs the queues, which the services create as they start.
active() { [ "$(bin/sluice status --data-dir "$data/$1" | grep -c ACTIVE)" = 3 ]; }

# Job control gives each process a group of its own, so Ctrl-C reaches only this script.
background() {
	set -m
	"$@" </dev/null &
	set +m
}

for n in 1 2 3; do
	background env NATS_NAME="nats$n" NATS_STORE="'$data/nats$n'" NATS_LISTEN="'127.0.0.1:942$n'" NATS_CLUSTER_LISTEN="'127.0.0.1:962$n'" \
		bin/nats-server -c examples/cluster/nats.conf 2>"$data/nats$n.log"
	servers+=" $!"
	await "nats$n" $! grep 'Server is ready' "$data/nats$n.log"
	echo "nats$n  process $!  nats://127.0.0.1:942$n"
done

SLUICE_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export SLUICE_TOKEN
unset SLUICE_URL
for n in 1 2; do
	background bin/sluice run -c examples/cluster/sluice.yaml --listen 127.0.0.1:0 --data-dir "$data/host$n" 2>"$data/host$n.log"
	hosts+=" $!"
	await "host$n" $! active "host$n"
	echo "host$n  process $!  $(cat "$data/host$n/url")/#token=$SLUICE_TOKEN"
done
background bin/demo-feed
feed=$!

echo
bin/sluice status --data-dir "$data/host2"
read -r first _ <<<"$hosts"
cat <<END

In another terminal:

  export SLUICE_URL=$(cat "$data/host2/url") SLUICE_TOKEN=$SLUICE_TOKEN
  bin/sluice sub '?fx//' &    # host2 serves what host1 writes
  kill -9 $first              # host2 takes over within 10 s
  bin/sluice status

The logs are in $data. Ctrl-C stops everything.
END
wait "$feed"
