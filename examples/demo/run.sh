#!/usr/bin/env bash
# The body of `make demo`, which builds the binaries and runs this under examples/broker.sh.
set -euo pipefail
cd "$(dirname "$0")/../.."

data=$(mktemp -d "${TMPDIR:-/tmp}/sluice-demo.XXXXXX")
stop() {
	trap '' INT TERM HUP
	# shellcheck disable=SC2046 # a word for each process
	kill $(jobs -p) 2>/dev/null || true
	wait
	rm -rf "$data"
}
trap stop EXIT
trap 'exit 0' INT TERM HUP

SLUICE_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export SLUICE_TOKEN
bin/sluice run -c examples/demo/sluice.yaml --listen 127.0.0.1:0 --data-dir "$data" 2>"$data/log" &
host=$!

deadline=$((SECONDS + 60))
until [ -s "$data/url" ]; do
	if ! kill -0 "$host" 2>/dev/null || [ "$SECONDS" -ge "$deadline" ]; then
		cat "$data/log" >&2
		echo "Sluice did not start; its log is above." >&2
		exit 1
	fi
	sleep 0.2
done
SLUICE_URL=$(cat "$data/url")
export SLUICE_URL
bin/demo-feed &

cat <<END

  Console           $SLUICE_URL/#token=$SLUICE_TOKEN
  Another terminal  export SLUICE_URL=$SLUICE_URL SLUICE_TOKEN=$SLUICE_TOKEN; bin/sluice status
  Log               $data/log

  Topics follow. Ctrl-C stops everything.

END
sleep 3 # Time to see the link before it scrolls away.
bin/sluice sub '?.*//' &
wait $!
