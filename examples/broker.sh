#!/usr/bin/env bash
# Provides the RabbitMQ that the demo, the tests and the benchmark run against.
#
#   examples/broker.sh run COMMAND [ARGUMENT]...
#
# If SLUICE_AMQP_URL is set, that broker is used as it is. Otherwise a throwaway one runs for as long as COMMAND does,
# on free loopback ports and in a temporary directory, and COMMAND finds these in its environment:
#
#   SLUICE_AMQP_URL     the plain listener
#   SLUICE_AMQPS_URL    the TLS listener, which verifies a client certificate if it gets one and offers SASL EXTERNAL
#   SLUICE_AMQP_CERTS   a directory with ca.pem, and client.pem and client.key for the user guest
#   SLUICE_RABBITMQCTL  rabbitmqctl for this node
#   SLUICE_AMQP_PID     the broker's process (not under Docker)
#
# This runs on the bash 3.2 of macOS too.
set -euo pipefail

series=4.2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/rabbitmq
dir='' broker='' epmd='' container='' command=''

say() { echo "broker.sh: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# install_conda succeeds if conda-forge's build is in the cache, or could be put there.
install_conda() {
	local tool
	[ -x "$cache/bin/rabbitmq-server" ] && return
	for tool in micromamba mamba conda; do
		have "$tool" || continue
		say "installing RabbitMQ $series into $cache (once)"
		"$tool" create -q -y -p "$cache" --override-channels -c conda-forge "rabbitmq-server=$series" >&2 && return
		rm -rf "$cache"
	done
	return 1
}

# free_ports prints four ports from below the range of outgoing connections, which could take one before it is bound.
free_ports() {
	perl -MIO::Socket::INET -e '
		my @held;
		for (1 .. 1000) {
			push @held, IO::Socket::INET->new(LocalAddr => "127.0.0.1", LocalPort => 20000 + int rand 12000, Listen => 1) || ();
			last if @held == 4;
		}
		print join(" ", map { $_->sockport } @held), "\n"'
}

# issue NAME COMMON-NAME EXTENSIONS [OPTION]... signs a new key as the options say.
issue() {
	local file=$dir/certs/$1 name=$2 extensions=$3
	shift 3
	openssl req -new -newkey rsa:2048 -nodes -subj "/CN=$name" -keyout "$file.key" -out "$file.csr" &&
		openssl x509 -req -sha256 -days 30 -set_serial "$RANDOM$RANDOM" -in "$file.csr" -out "$file.pem" \
			-extfile <(printf '%b\n' "$extensions") "$@"
}

# configure ROOT ADDRESS writes the files of a broker that sees our directory as ROOT and listens on ADDRESS.
configure() {
	local signed=(-CA "$dir/certs/ca.pem" -CAkey "$dir/certs/ca.key")
	mkdir "$dir/certs"
	{
		issue ca 'Sluice test CA' 'basicConstraints=critical,CA:true\nkeyUsage=keyCertSign' -signkey "$dir/certs/ca.key" &&
			issue server localhost 'subjectAltName=DNS:localhost,IP:127.0.0.1\nextendedKeyUsage=serverAuth' "${signed[@]}" &&
			issue client guest 'extendedKeyUsage=clientAuth' "${signed[@]}"
	} >"$dir/log" 2>&1 || die "openssl could not make the certificates: $(tail -n 1 "$dir/log")"

	# RabbitMQ 3 needs rabbitmq_amqp1_0; in 4 it does nothing.
	echo '[rabbitmq_amqp1_0,rabbitmq_auth_mechanism_ssl].' >"$dir/enabled_plugins"
	cat >"$dir/rabbitmq.conf" <<-END
		listeners.tcp.1 = $2:$amqp_port
		listeners.ssl.1 = $2:$amqps_port
		loopback_users = none
		ssl_options.cacertfile = $1/certs/ca.pem
		ssl_options.certfile = $1/certs/server.pem
		ssl_options.keyfile = $1/certs/server.key
		ssl_options.verify = verify_peer
		ssl_options.fail_if_no_peer_cert = false
		ssl_cert_login_from = common_name
		auth_mechanisms.1 = PLAIN
		auth_mechanisms.2 = ANONYMOUS
		auth_mechanisms.3 = EXTERNAL
	END
}

# write_ctl COMMAND... writes the script that SLUICE_RABBITMQCTL names.
write_ctl() {
	printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "$@")" >"$dir/rabbitmqctl"
	chmod +x "$dir/rabbitmqctl"
}

# Spinning schedulers would take the cores from whatever is being tested or measured.
no_spin='+sbwt none +sbwtdcpu none +sbwtdio none'

# start_native SCRIPTS PATH starts the RabbitMQ whose own scripts, not a package's wrappers, are in SCRIPTS.
start_native() {
	local loopback='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
	local environment=(
		env "PATH=$2" "HOME=$dir" LC_ALL=C.UTF-8 "ERL_EPMD_PORT=$epmd_port" ERL_EPMD_ADDRESS=127.0.0.1 ERL_CRASH_DUMP_SECONDS=0
		RABBITMQ_NODENAME=sluice@localhost "RABBITMQ_DIST_PORT=$dist_port" "RABBITMQ_CONF_ENV_FILE=$dir/none.conf"
		"RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf" "RABBITMQ_ADVANCED_CONFIG_FILE=$dir/none.config"
		"RABBITMQ_ENABLED_PLUGINS_FILE=$dir/enabled_plugins" "RABBITMQ_MNESIA_BASE=$dir/data" "RABBITMQ_LOG_BASE=$dir"
		RABBITMQ_LOGS=- "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=$no_spin $loopback" "RABBITMQ_CTL_ERL_ARGS=$no_spin $loopback"
	)
	PATH=$2 configure "$dir" 127.0.0.1
	write_ctl "${environment[@]}" "$1/rabbitmqctl"

	# Left to itself, Erlang starts a port mapper that outlives it.
	"${environment[@]}" epmd >>"$dir/log" 2>&1 &
	epmd=$!
	# With RABBITMQ_ALLOW_INPUT the script becomes the Erlang VM instead of forking it. +Bi leaves Ctrl-C to us.
	"${environment[@]}" RABBITMQ_ALLOW_INPUT=1 "$1/rabbitmq-server" -noinput +Bi >>"$dir/log" 2>&1 &
	broker=$!
	export SLUICE_AMQP_PID=$broker
}

start_docker() {
	docker image inspect "rabbitmq:$series" >/dev/null 2>&1 || docker pull "rabbitmq:$series" >&2
	configure /sluice 0.0.0.0
	# The container's user has to read these. The directory above them stays private.
	chmod -R a+rX "$dir/certs" "$dir/rabbitmq.conf" "$dir/enabled_plugins"
	container=$(docker create -p "127.0.0.1:$amqp_port:$amqp_port" -p "127.0.0.1:$amqps_port:$amqps_port" \
		-v "$dir/certs:/sluice/certs:ro" -v "$dir/rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro" \
		-v "$dir/enabled_plugins:/etc/rabbitmq/enabled_plugins:ro" \
		-e "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=$no_spin" "rabbitmq:$series")
	write_ctl docker exec "$container" rabbitmqctl
	docker start --attach "$container" >>"$dir/log" 2>&1 &
	broker=$!
}

start() {
	local amqp_port amqps_port epmd_port dist_port
	dir=$(mktemp -d "${TMPDIR:-/tmp}/sluice-broker.XXXXXX")
	read -r amqp_port amqps_port epmd_port dist_port < <(free_ports) || die "finding free ports needs perl; install it"

	if install_conda; then
		start_native "$cache/lib/rabbitmq/sbin" "$cache/bin:$PATH"
	elif have docker && docker info >/dev/null 2>&1; then
		start_docker
	elif [ -x /usr/lib/rabbitmq/bin/rabbitmq-server ]; then
		say "using the system's RabbitMQ; version 3 is enough for the demo, the tests need 4"
		start_native /usr/lib/rabbitmq/bin "$PATH"
	else
		die "no broker: install micromamba, Docker or Debian's rabbitmq-server, or set SLUICE_AMQP_URL"
	fi

	local deadline=$((SECONDS + 180))
	until grep -q 'Server startup complete' "$dir/log"; do
		if ! kill -0 "$broker" 2>/dev/null || [ "$SECONDS" -ge "$deadline" ]; then
			tail -n 30 "$dir/log" >&2
			die "RabbitMQ did not start; the end of its log is above"
		fi
		sleep 0.2
	done
	export SLUICE_AMQP_URL=amqp://guest:guest@127.0.0.1:$amqp_port SLUICE_AMQPS_URL=amqps://guest:guest@localhost:$amqps_port
	export SLUICE_AMQP_CERTS=$dir/certs SLUICE_RABBITMQCTL=$dir/rabbitmqctl
}

# stop lets the command finish first, as it may need the broker to drain. The broker's data is thrown away, so it is
# killed outright, which also works on one that a test left frozen.
stop() {
	set +e
	trap '' INT TERM HUP
	exec 2>/dev/null
	[ -n "$command" ] && kill "$command" && wait "$command"
	[ -n "$container" ] && docker rm --force --volumes "$container" >/dev/null
	for pid in $broker $epmd; do
		kill -KILL "$pid"
		wait "$pid"
	done
	[ -n "$dir" ] && rm -rf "$dir"
}

if [ "${1:-}" != run ] || [ $# -lt 2 ]; then
	die "usage: $0 run COMMAND [ARGUMENT]..."
fi
shift
[ -n "${SLUICE_AMQP_URL:-}" ] && exec "$@"

trap stop EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM
start

# Only in the background can the command be interrupted by our traps. It keeps our input, and Ctrl-C.
(
	trap - INT QUIT
	exec "$@"
) <&0 &
command=$!
status=0
wait "$command" || status=$?
command=''
exit "$status"
