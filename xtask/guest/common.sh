# What the guests' scripts share.
set -Eeuo pipefail
trap 'echo "failed at ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND"' ERR

# Folded stacks of work.c and Cart.cs.
WORK=';main;jitted_\[j\];compute'
CART=';Cart.Main\(\)_\[j\];Cart.Fill\(\)_\[j\]'

step() { echo "--> $* (at $SECONDS s)"; }

fail() {
    printf '%s\n' "$@"
    exit 1
}

# prints PATTERN COMMAND...: whether the command succeeds, with a line that matches. Sets `said`.
prints() {
    said=$("${@:2}" 2>&1) && grep -Eq -- "$1" <<<"$said"
}

expect() {
    prints "$@" || fail "expected /$1/ from: ${*:2}" "$said"
}

# As `expect`, for what takes a while to come true.
await() {
    for _ in {1..40}; do
        prints "$@" && return
        sleep 2
    done
    expect "$@"
}

expect_failure() {
    ! said=$("${@:2}" 2>&1) && grep -Eq -- "$1" <<<"$said" ||
        fail "expected a failure with /$1/ from: ${*:2}" "$said"
}

# start_work NAME ENGINE...: runs work.c in a container, as a user other than its root.
start_work() {
    "${@:2}" import /check/work.tar work >/dev/null 2>&1
    "${@:2}" run --detach --name "$1" --network none --user 1234:1234 work /app/work >/dev/null
}

# The same for Cart.cs, after `start_work`.
start_cart() {
    "${@:2}" run --detach --name "$1" --network none --user 1234:1234 \
        --volume={/lib:/lib,/lib64:/lib64,/check/dotnet:/dotnet}:ro work /dotnet/dotnet /dotnet/Cart.dll >/dev/null
    await ready "${@:2}" logs "$1"
}

# start_docker SETTINGS: more of daemon.json.
start_docker() {
    mkdir -p /etc/docker
    echo "{\"bridge\": \"none\", \"iptables\": false, $1}" >/etc/docker/daemon.json
    systemctl start docker
}
