# shellcheck shell=bash
# Starts private servers in a scratch folder, and removes it all when the script ends.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=scripts/lib/programs.sh
source "$root/scripts/lib/programs.sh"

scratch=$(mktemp -d -t outbox-relay.XXXXXX)
chmod 755 "$scratch"
groups=()
declare -A server_pids server_ports
next_port=$((10000 + RANDOM % 900 * 10))

clean_up() {
  local group
  # The data is about to be deleted, so no server needs a clean stop. PostgreSQL's children
  # are in groups of their own, and only SIGQUIT takes them along.
  for group in "${groups[@]}"; do
    if [[ $group == "${server_pids[postgres]:-}" ]]; then kill -QUIT "$group"; else kill -KILL -- "-$group"; fi
    wait "$group"
  done 2>/dev/null || true
  rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

is_listening() { grep -qsE ":$(printf %04X "$1") [0-9A-F:]+ 0A " /proc/net/tcp /proc/net/tcp6; }

# Sets $port to the first of three free ports.
take_port() {
  port=$next_port
  while is_listening "$port" || is_listening $((port + 1)) || is_listening $((port + 2)); do port=$((port + 3)); done
  next_port=$((port + 3))
}

# in_background LOG COMMAND...: in a process group of its own, which clean_up ends.
in_background() {
  set -m
  "${@:2}" >"$1" 2>&1 </dev/null &
  set +m
  groups+=($!)
}

# start_server KIND [OPTION...]: sets $url.
start_server() {
  (need "$1")
  take_port
  mkdir "$scratch/$1"
  in_background "$scratch/$1.log" "$root/scripts/server" "$1" "$scratch/$1" "$port" "${@:2}"
  server_pids[$1]=$!
  server_ports[$1]=$port
  # shellcheck disable=SC2034
  case $1 in
    rabbitmq) url=amqp://guest:guest@127.0.0.1:$port ;;
    *) url=$1://outbox:outbox@127.0.0.1:$port/outbox ;;
  esac
}

await_servers() {
  local kind deadline=$((SECONDS + 120))
  for kind in "${!server_pids[@]}"; do
    until is_listening "${server_ports[$kind]}"; do
      if ((SECONDS > deadline)) || ! kill -0 "${server_pids[$kind]}" 2>/dev/null; then
        tail -n 30 "$scratch/$kind.log" >&2
        die "$kind did not start"
      fi
      sleep 0.1
    done
  done
}

# serve KIND VARIABLE [OPTION...]: exports a private server's URL, unless the variable has one.
serve() {
  if [[ -n ${!2:-} ]]; then
    say "Using the $1 server in $2"
  else
    start_server "$1" "${@:3}"
    export "$2=$url"
  fi
}
