#!/usr/bin/env bash
# Runs a command beside a one-node Kubernetes: with-cluster.sh PROGRAMS COMMAND...
#
# Both share a network that leads nowhere, and all of it ends with the command. The command finds the cluster's
# kubeconfig in /mnt/cluster, and pods can mount this checkout from /mnt/checkout. The one image is localhost/busybox:1.
#
# The cluster's root is an unprivileged id of the machine. That is what keeps kubelet from writing the machine's sysctls.
set -euo pipefail

FIRST_ID=800000
STATE=/mnt/cluster
TOOLS=/mnt/programs/conda/bin:/mnt/programs/debian/usr/bin:/mnt/programs/debian/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin

eventually() {
  for ((deadline = SECONDS + 240; SECONDS < deadline; )); do
    "$@" &>/dev/null && return
    sleep 0.5
  done
  echo "The test cluster did not start: \`$*\` kept failing." >&2
  grep -iE -m 5 '^(F[0-9]{4} |fatal|panic)' "$STATE"/*.log >&2 || :
  tail -n 15 "$STATE"/*.log >&2
  return 1
}

ask() { /mnt/programs/conda/bin/kubectl --kubeconfig "$STATE/kubeconfig" --cache-dir /mnt/kubectl "$@"; }

write_image() {
  local busybox name
  busybox=$(find /mnt/programs/debian -type f -name busybox -perm -u+x | head -n 1)
  install -D "$busybox" layer/busybox/busybox
  for name in sh sleep; do ln -s busybox "layer/busybox/$name"; done
  install -d -m 1777 layer/tmp
  tar --create --directory layer --file layer.tar .
  cat >image.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)", "config": {"Cmd": ["/busybox/sleep", "86400"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
END
  echo '[{"RepoTags": ["localhost/busybox:1"], "Config": "image.json", "Layers": ["layer.tar"]}]' >manifest.json
  tar --create --file image.tar manifest.json image.json layer.tar
}

write_settings() {
  openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert 2>/dev/null
  echo made-up,tester,tester,system:masters >tokens
  ask config set-cluster test --server https://127.0.0.1:6443 --certificate-authority cert --embed-certs
  ask config set-credentials test --token made-up
  ask config set-context test --cluster test --user test
  ask config use-context test
  mkdir networks lib
  echo '{"cniVersion": "1.0.0", "name": "pods", "type": "ptp", "ipam": {"type": "host-local", "subnet": "10.77.1.0/24"}}' >networks/pods.conf
  cat >containerd.toml <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.grpc.v1.cri"]
containerd.snapshotter = "native"
cni.bin_dir = "/mnt/programs/debian/usr/lib/cni"
cni.conf_dir = "$STATE/networks"
sandbox_image = "localhost/busybox:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_cgroup = true
END
  # A user namespace owns no cgroup, so pods' limits are not enforced. Their requests and quotas are.
  cat >kubelet.json <<END
{"kind": "KubeletConfiguration", "apiVersion": "kubelet.config.k8s.io/v1beta1", "address": "127.0.0.1",
 "featureGates": {"KubeletInUserNamespace": true}, "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
 "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failCgroupV1": false, "failSwapOn": false,
 "authorization": {"mode": "AlwaysAllow"}, "authentication": {"webhook": {"enabled": false}, "anonymous": {"enabled": true}},
 "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100, "volumePluginDir": "/run/volumes",
 "makeIPTablesUtilChains": false, "resolvConf": ""}
END
}

# Kubernetes counts on being restarted: kubelet can crash as it starts.
serve() {
  while :; do
    "$@" &>>"$1.log" || echo "Fatal: $1 has ended with $?." >>"$1.log"
    sleep 1
  done &
}

# The first process of the cluster's own namespaces. It waits for its ids, and starts anew to get root's rights there.
as_newcomer() {
  eventually test -e "$STATE/has-ids"
  exec unshare --mount --pid --ipc --uts --cgroup --fork --mount-proc bash "$0" as_cluster
}

as_cluster() {
  cd "$STATE"
  write_image
  write_settings >/dev/null
  hostname localhost
  mount --make-rshared /
  for folder in /run /var/log; do mount -t tmpfs none "$folder"; done
  mount --bind lib /var/lib
  ip link set lo up
  # Neither kubelet nor the API server will advertise a loopback address.
  ip address add 10.77.0.1/32 dev lo

  serve etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380 \
    --advertise-client-urls http://127.0.0.1:2379
  serve containerd --config containerd.toml
  serve kube-apiserver --bind-address 127.0.0.1 --advertise-address 10.77.0.1 --service-cluster-ip-range 10.77.2.0/24 \
    --etcd-servers http://127.0.0.1:2379 --endpoint-reconciler-type none --kubelet-preferred-address-types Hostname \
    --token-auth-file tokens --authorization-mode RBAC --tls-cert-file cert --tls-private-key-file key \
    --service-account-issuer https://test --service-account-key-file cert --service-account-signing-key-file key
  eventually ctr --namespace k8s.io images import --snapshotter native image.tar
  eventually kubectl --kubeconfig kubeconfig get --raw /readyz
  local alone=(--kubeconfig kubeconfig --secure-port 0 --leader-elect=false)
  serve kube-scheduler "${alone[@]}"
  serve kube-controller-manager "${alone[@]}" --root-ca-file cert --service-account-private-key-file key \
    --flex-volume-plugin-dir /run/volumes
  serve kubelet --kubeconfig kubeconfig --config kubelet.json --node-ip 10.77.0.1
  wait
}

has_left() { [[ $(readlink "/proc/$1/ns/user") != "$(readlink /proc/self/ns/user)" ]]; }
is_ready() { [[ $(nsenter --target "$1" --net bash "$0" ask get node localhost --output 'jsonpath=up{.spec.taints}') == up ]]; }

# The first process of the outer namespaces. When it ends, the kernel ends the cluster.
as_keeper() {
  local programs=$1 cluster
  shift
  # The checkout and the programs may lie in a home folder that the cluster's ids cannot enter, or under /mnt itself.
  exec {kept}<"$programs" {checkout}<"$(dirname "$0")/../.."
  mount -t tmpfs -o mode=755 none /mnt
  mkdir /mnt/{programs,checkout}
  mount --no-canonicalize --bind "/proc/self/fd/$kept" /mnt/programs
  mount --no-canonicalize --bind "/proc/self/fd/$checkout" /mnt/checkout
  install -d -o "$FIRST_ID" -g "$FIRST_ID" "$STATE"
  env -i PATH="$TOOLS" HOME="$STATE" setpriv --reuid "$FIRST_ID" --regid "$FIRST_ID" --clear-groups \
    unshare --user --net --wd "$STATE" bash /mnt/checkout/__test__/support/with-cluster.sh as_newcomer \
    </dev/null &>"$STATE/start.log" {kept}<&- {checkout}<&- &
  cluster=$!
  eventually has_left "$cluster"
  for map in uid_map gid_map; do echo "0 $FIRST_ID 65536" >"/proc/$cluster/$map"; done
  touch "$STATE/has-ids"
  eventually is_ready "$cluster"
  nsenter --target "$cluster" --net "$@"
}

case $1 in
as_keeper | as_newcomer | as_cluster | ask) "$@" ;;
*) exec unshare --mount --pid --fork --kill-child --mount-proc bash "$0" as_keeper "$@" ;;
esac
