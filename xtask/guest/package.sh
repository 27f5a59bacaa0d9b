# The Debian package under systemd, from installing to purging. The kernel has IPv6 turned off.
. ./common.sh
trap '[ $? = 0 ] || journalctl --unit hotwait --output cat' EXIT

HISTORY=/var/lib/hotwait
MASK=/etc/systemd/system/hotwait.service.d/sys-admin.conf

# A report names what the agent has not got to yet, from files that it finds. Here it is to find none.
stacks() {
    unshare --mount sh -ec 'mount -t tmpfs none /tmp; mount -t tmpfs none /var/tmp; exec "$@"' - \
        hotwait report $HISTORY --format folded "$@"
}
property() { systemctl show hotwait --value --property "$1"; }
await_health() { await '^ok$' curl --max-time 5 --silent --show-error http://127.0.0.1:9464/healthz; }
as_shop() { runuser --user shop -- env XDG_RUNTIME_DIR=/run/user/2000 "$@"; }

step "installing starts nothing"
expect '^3$' sysctl --values kernel.perf_event_paranoid
dpkg --install hotwait.deb
expect '^inactive$' property ActiveState
expect '^disabled$' property UnitFileState

step "the service starts as installed, and serves [::] without IPv6"
[ ! -e /proc/net/if_inet6 ]
# An emulated CPU is too slow for the usual budget.
echo 'HOTWAIT_FLAGS="--interval 2s --cpu-budget 100% --metrics [::]:9464"' >/etc/default/hotwait
systemctl enable --now hotwait
await_health
expect '^yes$' property RestrictSUIDSGID
expect '^ *6[0-9]{4}$' ps -o uid= "$(property MainPID)"

step "a container of rootless podman: its name, its debug file, its perf map, and the kernel"
useradd --create-home --key HOME_MODE=0700 --uid 2000 shop
loginctl enable-linger shop
systemctl start user@2000
start_work web as_shop podman
await "^web;work;.*$WORK" stacks --by container --comm work
await ';main;doze;.*nanosleep_\[k\]' stacks --container web --view off-cpu
as_shop podman kill web

step "a container of Docker with userns-remap"
start_docker '"userns-remap": "shop"'
start_work remapped docker
[ ! -e /var/lib/docker/containers ]
await "^remapped;work;.*$WORK" stacks --by container --comm work
docker kill remapped
systemctl stop docker.socket docker containerd

step "programs and debug files in /tmp and /var/tmp, which the unit's sandbox hides"
for folder in /tmp /var/tmp; do
    unit=from${folder//\//-}.service
    cp "built-for$folder"/* $folder
    systemd-run --quiet --unit $unit --uid shop $folder/work
    await "^$unit;work;.*$WORK" stacks --by container --comm work
    systemctl stop $unit
done

step "an upgrade restarts the service, and keeps its flags and its history"
before=$(property MainPID)
dpkg --install newer.deb
await_health
[ "$(property MainPID)" != "$before" ]
expect "^web;work;.*$WORK" stacks --by container --comm work
! grep -E 'cut short|damaged' <<<"$said" || fail "the history is not whole"

step "without the drop-in, it is refused at Debian's perf_event_paranoid, and says why"
mkdir "${MASK%/*}"
ln -s /dev/null $MASK
systemctl daemon-reload
systemctl restart hotwait
await 'perf_event_paranoid is 3' journalctl --unit hotwait

step "at 2 it needs no CAP_SYS_ADMIN, and names the methods of another user's .NET"
sysctl kernel.perf_event_paranoid=2
systemctl restart hotwait
await_health
[[ $(property CapabilityBoundingSet) != *sys_admin* ]]
start_cart cart as_shop podman
await "^cart;.*$CART" stacks --by container
as_shop podman kill cart

step "removing stops it and keeps the history; purging leaves nothing"
dpkg --remove hotwait
expect '^inactive$' property ActiveState
expect '\.hotwait$' ls $HISTORY/
expect interval cat /etc/default/hotwait
rm -r "${MASK%/*}"
dpkg --purge hotwait
left=$(find /etc /usr/lib/systemd /var/lib /var/cache -name '*hotwait*')
[ -z "$left" ] || fail "purging left:" "$left"
