#!/usr/bin/env bash
# Provides the RabbitMQ that the demo, the tests and the benchmark run against.
#
#   examples/broker.sh run COMMAND [ARGUMENT]...       one node
#   examples/broker.sh cluster COMMAND [ARGUMENT]...   three clustered nodes (not under Docker)
#
# If SLUICE_AMQP_URL is set, `run` uses that broker as it is. Otherwise a throwaway one runs for as long as COMMAND does,
# on free loopback ports and in a temporary directory, and COMMAND finds these in its environment, for the first node:
#
#   SLUICE_AMQP_URL     the plain listener
#   SLUICE_AMQPS_URL    the TLS listener, which verifies a client certificate if it gets one and offers SASL EXTERNAL
#   SLUICE_AMQP_CERTS   a directory with ca.pem, and client.pem and client.key for the user guest
#   SLUICE_RABBITMQCTL  rabbitmqctl for this node
#   SLUICE_AMQP_PID     the broker's process (not under Docker)
#
# SLUICE_AMQP_FAILOVER is a failover URL of every node. SLUICE_AMQP_NODES is a directory with one for each node, named
# 1, 2 and 3, which holds its url, log and rabbitmqctl, and the script eval, which is a quicker `rabbitmqctl eval`. Unless
# under Docker it also holds its pid, and the script server, which runs the node again after it has ended.
#
# This runs on the bash 3.2 of macOS too.
set -euo pipefail

series=4.2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sluice/rabbitmq
dir='' brokers=() epmd='' container='' command=''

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

# free_ports COUNT prints ports from below the range of outgoing connections, which could take one before it is bound.
free_ports() {
	perl -MIO::Socket::INET -e '
		my @held;
		for (1 .. 1000) {
			push @held, IO::Socket::INET->new(LocalAddr => "127.0.0.1", LocalPort => 20000 + int rand 12000, Listen => 1) || ();
			last if @held == $ARGV[0];
		}
		print join(" ", map { $_->sockport } @held), "\n"' "$1"
}

# issue NAME COMMON-NAME EXTENSIONS [OPTION]... signs a new key as the options say.
issue() {
	local file=$dir/certs/$1 name=$2 extensions=$3
	shift 3
	openssl req -new -newkey rsa:2048 -nodes -subj "/CN=$name" -keyout "$file.key" -out "$file.csr" &&
		openssl x509 -req -sha256 -days 30 -set_serial "$RANDOM$RANDOM" -in "$file.csr" -out "$file.pem" \
			-extfile <(printf '%b\n' "$extensions") "$@"
}

make_certificates() {
	local signed=(-CA "$dir/certs/ca.pem" -CAkey "$dir/certs/ca.key")
	mkdir "$dir/certs"
	{
		issue ca 'Sluice test CA' 'basicConstraints=critical,CA:true\nkeyUsage=keyCertSign' -signkey "$dir/certs/ca.key" &&
			issue server localhost 'subjectAltName=DNS:localhost,IP:127.0.0.1\nextendedKeyUsage=serverAuth' "${signed[@]}" &&
			issue client guest 'extendedKeyUsage=clientAuth' "${signed[@]}"
	} >"$dir/log" 2>&1 || die "openssl could not make the certificates: $(tail -n 1 "$dir/log")"
}

# choose_node NUMBER sets the directory and the ports that the functions below work on.
choose_node() {
	node=$dir/nodes/$1 amqp_port=${ports[3 * $1 - 2]} amqps_port=${ports[3 * $1 - 1]} dist_port=${ports[3 * $1]}
	mkdir -p "$node"
}

# configure ROOT ADDRESS writes the files of a node that sees our directory as ROOT and listens on ADDRESS.
configure() {
	echo "amqp://guest:guest@127.0.0.1:$amqp_port" >"$node/url"
	# RabbitMQ 3 needs rabbitmq_amqp1_0; in 4 it does nothing.
	echo '[rabbitmq_amqp1_0,rabbitmq_auth_mechanism_ssl].' >"$node/enabled_plugins"
	cat >"$node/rabbitmq.conf" <<-END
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

# configure_cluster has the node join the others as it starts.
configure_cluster() {
	local peer
	echo 'cluster_formation.peer_discovery_backend = classic_config'
	for peer in $(seq "$size"); do
		echo "cluster_formation.classic_config.nodes.$peer = sluice$peer@localhost"
	done
} >>"$node/rabbitmq.conf"

# write_script NAME COMMAND... writes a script of the node that becomes COMMAND.
write_script() {
	printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${@:2}")" >"$node/$1"
	chmod +x "$node/$1"
}

# Spinning schedulers would take the cores from whatever is being tested or measured.
no_spin='+sbwt none +sbwtdcpu none +sbwtdio none'

# start_native SCRIPTS PATH starts the RabbitMQ whose own scripts, not a package's wrappers, are in SCRIPTS.
start_native() {
	local number loopback='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
	local erlang=(env "PATH=$2" "HOME=$dir" LC_ALL=C.UTF-8 "ERL_EPMD_PORT=${ports[0]}" ERL_EPMD_ADDRESS=127.0.0.1 ERL_CRASH_DUMP_SECONDS=0)
	PATH=$2 make_certificates
	# Nodes that start together would each make a cookie of their own.
	(umask 077 && PATH=$2 openssl rand -hex 20 >"$dir/.erlang.cookie")
	# Left to itself, Erlang starts a port mapper that outlives it.
	"${erlang[@]}" epmd >>"$dir/log" 2>&1 &
	epmd=$!

	for number in $(seq "$size"); do
		choose_node "$number"
		local environment=(
			"${erlang[@]}" "RABBITMQ_NODENAME=sluice$number@localhost" "RABBITMQ_DIST_PORT=$dist_port"
			"RABBITMQ_CONF_ENV_FILE=$node/none.conf" "RABBITMQ_CONFIG_FILE=$node/rabbitmq.conf"
			"RABBITMQ_ADVANCED_CONFIG_FILE=$node/none.config" "RABBITMQ_ENABLED_PLUGINS_FILE=$node/enabled_plugins"
			"RABBITMQ_MNESIA_BASE=$node/data" "RABBITMQ_LOG_BASE=$node" RABBITMQ_LOGS=-
			"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=$no_spin $loopback" "RABBITMQ_CTL_ERL_ARGS=$no_spin $loopback"
		)
		configure "$dir" 127.0.0.1
		[ "$size" = 1 ] || configure_cluster
		write_script rabbitmqctl "${environment[@]}" "$1/rabbitmqctl"
		# erl_call starts no Erlang VM, which takes seconds on a busy machine. It succeeds even if the expression fails.
		# shellcheck disable=SC2016
		write_script eval "${erlang[@]}" "PATH=$2:$(dirname "$1")/../erlang/bin" bash -c \
			'answer=$(erl_call -sname "$0" -R -e <<<"$1") && echo "$answer" && [[ $answer == "{ok,"* ]]' "sluice$number@localhost"
		# With RABBITMQ_ALLOW_INPUT the script becomes the Erlang VM instead of forking it. +Bi leaves Ctrl-C to us.
		# shellcheck disable=SC2016
		write_script server bash -c 'echo $$ >"$0/pid" && exec "$@" >>"$0/log" 2>&1' "$node" \
			"${environment[@]}" RABBITMQ_ALLOW_INPUT=1 "$1/rabbitmq-server" -noinput +Bi
		{ "$node/server" || true; } 2>/dev/null & # without the shell's report, should a test kill it
		brokers[number]=$!
	done
}

start_docker() {
	docker image inspect "rabbitmq:$series" >/dev/null 2>&1 || docker pull "rabbitmq:$series" >&2
	make_certificates
	choose_node 1
	configure /sluice 0.0.0.0
	# The container's user has to read these. The directory above them stays private.
	chmod -R a+rX "$dir/certs" "$node/rabbitmq.conf" "$node/enabled_plugins"
	container=$(docker create -p "127.0.0.1:$amqp_port:$amqp_port" -p "127.0.0.1:$amqps_port:$amqps_port" \
		-v "$dir/certs:/sluice/certs:ro" -v "$node/rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro" \
		-v "$node/enabled_plugins:/etc/rabbitmq/enabled_plugins:ro" \
		-e "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=$no_spin" "rabbitmq:$series")
	write_script rabbitmqctl docker exec "$container" rabbitmqctl
	write_script eval "$node/rabbitmqctl" eval
	docker start --attach "$container" >>"$node/log" 2>&1 &
	brokers[1]=$!
}

start() {
	local ports node amqp_port amqps_port dist_port number
	dir=$(mktemp -d "${TMPDIR:-/tmp}/sluice-broker.XXXXXX")
	read -r -a ports < <(free_ports $((1 + 3 * size))) || die "finding free ports needs perl; install it"

	if install_conda; then
		start_native "$cache/lib/rabbitmq/sbin" "$cache/bin:$PATH"
	elif [ "$size" = 1 ] && have docker && docker info >/dev/null 2>&1; then
		start_docker
	elif [ -x /usr/lib/rabbitmq/bin/rabbitmq-server ]; then
		say "using the system's RabbitMQ; version 3 is enough for the demo, the tests need 4"
		start_native /usr/lib/rabbitmq/bin "$PATH"
	elif [ "$size" != 1 ]; then
		die "no broker for a cluster: install micromamba or Debian's rabbitmq-server"
	else
		die "no broker: install micromamba, Docker or Debian's rabbitmq-server, or set SLUICE_AMQP_URL"
	fi

	local deadline=$((SECONDS + 180))
	for number in $(seq "$size"); do
		choose_node "$number"
		until grep -qs 'Server startup complete' "$node/log"; do
			if ! kill -0 "${brokers[number]}" 2>/dev/null || [ "$SECONDS" -ge "$deadline" ]; then
				tail -n 30 "$node/log" >&2
				die "RabbitMQ did not start; the end of its log is above"
			fi
			sleep 0.2
		done
	done
	choose_node 1
	SLUICE_AMQP_URL=$(cat "$node/url") SLUICE_AMQP_FAILOVER="failover:($(cat "$dir"/nodes/*/url | paste -s -d , -))"
	export SLUICE_AMQP_URL SLUICE_AMQP_FAILOVER SLUICE_AMQPS_URL=amqps://guest:guest@localhost:$amqps_port
	export SLUICE_AMQP_CERTS=$dir/certs SLUICE_RABBITMQCTL=$node/rabbitmqctl SLUICE_AMQP_NODES=$dir/nodes
	[ -n "$container" ] || export "SLUICE_AMQP_PID=$(cat "$node/pid")"
}

# stop lets the command finish first, as it may need the broker to drain. The broker's data is thrown away, so it is
# killed outright, which also works on one that a test left frozen.
stop() {
	set +e
	trap '' INT TERM HUP
	exec 2>/dev/null
	[ -n "$command" ] && kill "$command" && wait "$command"
	[ -n "$container" ] && docker rm --force --volumes "$container" >/dev/null
	# A node may have been started again since, so its pid is read anew. Whoever ends a node removes that file.
	for pid in $([ -n "$dir" ] && cat "$dir"/nodes/*/pid) $epmd; do
		kill -KILL "$pid"
	done
	wait
	[ -n "$dir" ] && rm -rf "$dir"
}

case $#:${1:-} in
[01]:*) size='' ;;
*:run) size=1 ;;
*:cluster) size=3 ;;
*) size='' ;;
esac
[ -n "$size" ] || die "usage: $0 run|cluster COMMAND [ARGUMENT]..."
shift
[ "$size" = 1 ] && [ -n "${SLUICE_AMQP_URL:-}" ] && exec "$@"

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
