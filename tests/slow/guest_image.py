"""The guests' kernel and disk: built once from this machine's apt mirror, and kept."""

import hashlib
import shlex
import shutil
import sys

from backend.provisioners import apt
from tests.lab.cache import cached
from tests.lab.dockerd import default_image_archive
from tests.lab.ground import Ground
from tests.lab.hosts import Host
from tests.lab.libvirtd import default_vm_image, supply_vm_image
from tests.slow.emulator import Emulator

STATE_FOLDER = "/var/lib/labyard-agent"

# The cloud kernel has no 9p. Docker's client is a package of its own from Debian 13 on.
_PACKAGES = (
    "linux-image-amd64 busybox-static kmod docker.io ?exact-name(docker-cli) iptables nftables "
    "iproute2 lxcfs autofs nfs-common krb5-user e2fsprogs openssh-server procps python3 "
    "libvirt-daemon-system qemu-system-x86 qemu-utils dnsmasq-base ?exact-name(virtiofsd)"
)
_LEFT_OUT = ["/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*"]
_LEFT_OUT += [
    f"*/kernel/{part}/*"
    for part in ("sound", "drivers/gpu", "drivers/media", "drivers/net/*ethernet", "drivers/scsi")
]

# No systemd and no udev, which would take most of an emulated boot.
_INIT = """#!/bin/sh
export PATH=/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /dev/pts /dev/shm /run/sshd /run/lock
mount -t devpts -o gid=5,mode=620 devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount --make-rshared /
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
cat /sys/firmware/qemu_fw_cfg/by_name/opt/key/raw >/run/key
ssh-keygen -qt ed25519 -N '' -f /run/host_key
/usr/sbin/sshd -f /dev/null -h /run/host_key -E /run/sshd.log -o AuthorizedKeysFile=/run/key \\
    -o ListenAddress=10.0.2.15 -o MaxSessions=100 -o KexAlgorithms=curve25519-sha256 || exit
until [ -s /run/sshd.pid ]; do sleep 0.1; done
echo sshd listens
# While it waits, the shell collects orphans.
while :; do sleep 1d; done
"""
_FIRST_INIT = """#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t ext4 -o noatime,noinit_itable /dev/vda /root
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root /init
"""
_FINISH = """
set -e
usermod --shell /bin/sh --password '*' root
: >/etc/resolv.conf
mkdir -p /first/dev /first/root /first/modules
cd /first
cp /bin/busybox .
mv /first-init init
chmod +x init /init
number=100
modprobe --set-version "$(ls /lib/modules)" --show-depends --all crc32c_generic ext4 \\
    virtio_pci virtio_blk virtio_net qemu_fw_cfg 9pnet_virtio 9p loop fuse autofs4 |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do cp "$module" "modules/$((number += 1))-${module##*/}"; done
find . | busybox cpio -o -H newc >/initrd
cp /boot/vmlinuz-* /kernel
rm -r /first /boot/*
"""
# What an agent does before it is first ready. Emulated, that takes minutes.
_WARM_UP = f"""
import sys, time
from pathlib import Path
import docker
from backend.provisioners.docker import bases, default_image, engine, kit
from backend.settings import MachineSettings

while not Path("/run/docker.sock").exists():
    time.sleep(0.5)
folder, api = Path("{STATE_FOLDER}"), docker.APIClient(timeout=1800)
default_image.import_archive(api, Path(sys.argv[1]))
unpacked = bases.Bases(engine.Engine(), folder / "bases", MachineSettings(least_free_disk="1M"))
base = unpacked.unpack(default_image.NAME, print)
kit.ensure_kit(api, base, folder / "kits")
kit.ensure_empty_image(api)
"""
_SHUT_DOWN = """
kill "$(cat /run/docker.pid)"
while [ -e /run/docker.pid ]; do sleep 0.2; done
sync && fsfreeze --freeze /
"""


def guest_image():
    """Return a folder with a kernel, an initrd and a disk."""
    archive = default_image_archive()
    suite = apt.suite()
    names = [archive.name, default_vm_image().name]
    recipe = [suite, names, _PACKAGES, _LEFT_OUT, _INIT, _FIRST_INIT, _FINISH, _WARM_UP]

    def build(draft):
        draft.mkdir()
        with Ground() as ground:
            _bootstrap(ground, draft)
            _warm_up(ground, archive, draft)

    return cached(f"guest-{hashlib.sha256(str(recipe).encode()).hexdigest()[:12]}", build)


def _bootstrap(ground, draft):
    root = ground.folder / "root"
    left_out = [f"--dpkgopt=path-exclude={pattern}" for pattern in _LEFT_OUT]
    apt.bootstrap(root, _PACKAGES.split(), "true", *left_out)
    supply_vm_image(root / STATE_FOLDER.lstrip("/"))
    (root / "init").write_text(_INIT)
    (root / "first-init").write_text(_FIRST_INIT)
    host = Host(ground, "builder")
    host.run("chroot", root, "sh", "-c", _FINISH)
    for name in ("kernel", "initrd"):
        shutil.move(root / name, draft / name)
    host.run("mkfs.ext4", "-q", "-d", root, draft / "disk", "8G")


def _warm_up(ground, archive, draft):
    emulator = Emulator(Host(ground, "guest"), draft, keep_changes=True)
    emulator.run("dockerd >/run/dockerd.log 2>&1 &")
    emulator.run(shlex.join([sys.executable, "-", str(archive)]), stdin=_WARM_UP, timeout=1800)
    emulator.run(_SHUT_DOWN)
