# Usage, as root in a private mount namespace: make-disk.sh RELEASE MIRROR FOLDER
# Leaves a Debian's disk, kernel and initramfs in the folder. At boot it runs `run` from its second disk.
set -eu
umask 022
cd "$3"
mkdir root
trap 'umount -l root; rmdir root' EXIT
mount -t tmpfs -o mode=755 tmpfs root

mmdebstrap --quiet --mode=root --variant=apt \
    --include=linux-image-cloud-amd64,zstd,systemd-sysv,udev,dbus-user-session,libpam-systemd,apparmor \
    --include=podman,runc,uidmap,docker.io,curl,iproute2,procps --include='?exact-name(docker-cli)' \
    "$1" root "$2"

# Emulation is slow, so a script starts only the daemons that it needs.
rm -f root/etc/systemd/system/*.wants/podman* root/etc/systemd/system/*.wants/docker* \
    root/etc/systemd/system/*.wants/containerd* root/etc/systemd/system/*.wants/*.timer
systemctl --quiet --root=root mask serial-getty@ttyS0.service

echo guest >root/etc/hostname
mkdir root/check
echo '/dev/vdb /check ext4 defaults' >root/etc/fstab
cat >root/etc/systemd/system/check.service <<'END'
[Unit]
After=multi-user.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
User=root
WorkingDirectory=/check
ExecStart=sh -c 'sh run 2>&1 | cat; sleep 1'
StandardOutput=tty

[Install]
WantedBy=multi-user.target
END
systemctl --quiet --root=root enable check.service

cp root/vmlinuz root/initrd.img .
/sbin/mke2fs -q -t ext4 -d root disk 3G
chmod 644 vmlinuz initrd.img disk
