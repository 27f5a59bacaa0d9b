# The image, run as the manifests and the docs say, beside other containers.
. ./common.sh
# It has `start_daemonset`, `start_pod` and `PROBES`, which are made from the manifests.
. ./manifests.sh
trap '[ $? = 0 ] || podman logs agent' EXIT

stacks() { podman exec "$1" hotwait report "$2" --format folded --by container "${@:3}"; }

# pod_network NAME: a namespace, joined to this one as a pod is to its node.
pod_network() {
    ip netns add "$1"
    ip link add "$1" up type veth peer eth0 netns "$1"
    ip -netns "$1" link set eth0 up
}

# address NETWORK NODE_ADDRESS POD_ADDRESS [FLAG]
address() {
    ip address add "$2" dev "$1" "${@:4}"
    ip -netns "$1" address add "$3" dev eth0 "${@:4}"
}

# start_agent NETWORK [FLAG...]
start_agent() { start_daemonset --replace --name agent --network "ns:/run/netns/$1" "${@:2}"; }

# Asks at an address of the pod, as the kubelet does.
await_probes() {
    for probe in "${PROBES[@]}"; do
        await '^ok$' curl --max-time 5 --silent --show-error --fail "http://$1:$probe"
    done
}

stop_agent() {
    expect agent podman stop --time 30 agent
    expect '^0$' podman inspect --format '{{.State.ExitCode}}' agent
}

podman load --quiet --input image.tar
pod_network ipv4
ip netns exec ipv4 sysctl --quiet net.ipv6.conf.all.disable_ipv6=1
address ipv4 192.0.2.1/30 192.0.2.2/30
pod_network ipv6
address ipv6 2001:db8:6::1/64 2001:db8:6::2/64 nodad
pod_network dual
ip netns exec dual sysctl --quiet net.ipv6.bindv6only=1
address dual 192.0.2.5/30 192.0.2.6/30
address dual 2001:db8:d::1/64 2001:db8:d::2/64 nodad

step "the DaemonSet at Debian's perf_event_paranoid: refused, and healthy with SYS_ADMIN, on IPv4"
start_agent ipv4
await 'perf_event_paranoid is 3.*CAP_SYS_ADMIN' podman logs agent
start_agent ipv4 --cap-add=SYS_ADMIN
await_probes 192.0.2.2
stop_agent

step "the DaemonSet as it is, at the kernel's own default, on IPv6: other users' containers"
sysctl kernel.perf_event_paranoid=2
start_agent ipv6
await_probes '[2001:db8:6::2]'
start_work web podman
await "^web;work;.*$WORK" stacks agent /var/lib/hotwait
podman pause web
start_cart cart podman
await "^cart;.*$CART" stacks agent /var/lib/hotwait
podman pause cart
stop_agent

step "the next pod, on both families, has the history"
start_agent dual
await_probes 192.0.2.6
await_probes '[2001:db8:d::2]'
expect "^web;work;.*$WORK" stacks agent /var/lib/hotwait
stop_agent

step "the pod records a container, and hands over its capture as for kubectl cp"
start_pod --name pod --network none
podman unpause web
podman exec pod hotwait record --container web -d 2s
podman pause web
expect "^web;work;.*$WORK" stacks pod profile.hotwait
podman exec pod tar cf - /out/profile.hotwait >copied.tar
expect profile.hotwait tar tf copied.tar

step "the pod reaches another user's .NET socket, and says what it lacks without DAC_OVERRIDE"
podman unpause cart
allocations=(hotwait record --container cart --alloc --jit-attach -d 3s)
podman exec pod "${allocations[@]}"
expect "$CART;new System.Int32\[\]" stacks pod profile.hotwait --view alloc
. <(sed "s/ '--cap-add=DAC_OVERRIDE'//" manifests.sh)
start_pod --name weaker --network none
expect 'takes CAP_DAC_OVERRIDE' podman exec weaker "${allocations[@]}"
podman pause cart

step "the docker command of docs/containers.md"
start_docker '"log-level": "warn"'
docker load --quiet --input image.tar
docker tag localhost/hotwait hotwait
podman rm --force --time 0 web
start_work web docker
mkdir /root/out
(cd /root/out && sh /check/docker-run.sh)
expect "^web;work;.*$WORK" docker run --rm --volume /root/out:/out hotwait report --format folded --by container
