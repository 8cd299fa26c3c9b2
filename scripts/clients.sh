# shellcheck shell=bash
# Installs the stock Redis clients and their linters into target/clients. Other scripts source it,
# from the top of the repository. The versions are pinned beside the programs that use them.

programs="$PWD/tests/door_clients"
clients="$PWD/target/clients"

# Runs Go in its program's folder, with its modules and its telemetry setting under target.
go_there() {
  GOENV="$(go env GOENV)" XDG_CONFIG_HOME="$clients/config" GOMODCACHE="$clients/go" \
    GOFLAGS="-modcacherw -buildvcs=false" GOTOOLCHAIN=local go -C "$programs/go" "$@"
}

install_clients() {
  local tool
  for tool in python3 node npm go; do
    command -v "$tool" >/dev/null || { echo "the stock clients need $tool on PATH"; exit 1; }
  done
  mkdir -p "$clients/bin" "$clients/node"

  # Valkey's package has programs of these names too, but they are Valkey's own.
  [ -x /usr/bin/redis-cli ] || { apt-get update -q && apt-get install -qy redis-tools; }
  ln -sf /usr/bin/redis-cli /usr/bin/redis-benchmark "$clients/bin/"

  [ -x "$clients/python/bin/pip" ] || python3 -m venv "$clients/python"
  "$clients/python/bin/pip" install --quiet --disable-pip-version-check \
    --requirement "$programs/python/requirements.txt"

  ln -sf "$(command -v node)" "$clients/bin/"
  if ! cmp -s "$programs/node/package-lock.json" "$clients/node/installed.json"; then
    cp "$programs"/node/package{,-lock}.json "$clients/node/"
    npm ci --prefix "$clients/node" --ignore-scripts --no-audit --no-fund --no-update-notifier
    cp "$programs/node/package-lock.json" "$clients/node/installed.json"
  fi

  go_there telemetry off
  go_there build -o "$clients/bin/go-redis" .
} >&2
