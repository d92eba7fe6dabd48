#!/bin/bash
# Runs a private dockerd. Start it in namespaces of its own, where these mounts keep it from the machine's files.
# Usage: docker_daemon.sh FOLDER GROUP CGROUP
set -eu
folder=$1

mount -t tmpfs none /run # which also hides the machine's own Docker and containerd
mount -t tmpfs none /opt
mkdir /run/etc /run/etc-work
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work none /etc
if [[ -d /sys/kernel/security ]]; then # or it would load an AppArmor profile
  mount -t tmpfs none /sys/kernel/security
fi

echo '{}' >"$folder/daemon.json"
exec dockerd --config-file="$folder/daemon.json" --host="unix://$folder/socket" --group="$2" --cgroup-parent="/$3" \
  --data-root="$folder/data" --storage-driver=vfs --exec-opt=native.cgroupdriver=cgroupfs \
  --bridge=none --iptables=false --ip-forward=false
