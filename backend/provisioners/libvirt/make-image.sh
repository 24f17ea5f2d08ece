# Runs once, in the default VM image, when its packages are in place.
echo 'LABEL=root / ext4 defaults,discard,errors=remount-ro 0 1' >/etc/fstab
echo localhost >/etc/hostname
printf '127.0.0.1 localhost\n::1 localhost\n' >/etc/hosts
: >/etc/resolv.conf
: >/etc/machine-id

printf 'MODULES=list\nRESUME=none\n' >/etc/initramfs-tools/conf.d/labyard
printf '%s\n' virtio_pci virtio_blk ext4 >>/etc/initramfs-tools/modules
version=$(ls /lib/modules)
update-initramfs -c -k "$version"

# These links follow whatever kernel the owner installs.
links=/boot
[ -L /boot/vmlinuz ] || links=
[ -e $links/initrd.img ] || ln -sf "/boot/initrd.img-$version" $links/initrd.img
mkdir -p /boot/grub
cat >/boot/grub/grub.cfg <<END
linux $links/vmlinuz root=LABEL=root ro console=ttyS0,115200 loglevel=4
initrd $links/initrd.img
boot
END
grub-mkimage --format i386-pc --prefix '(hd0,msdos1)/boot/grub' --output /boot/grub/core.img \
    biosdisk part_msdos ext2 normal linux boot

cat >/etc/cloud/cloud.cfg.d/90-labyard.cfg <<END
datasource_list: [NoCloud]
system_info:
  network:
    renderers: [networkd]
END
systemctl enable systemd-networkd
# Labyard gives these two stages nothing to do.
systemctl mask cloud-config.service cloud-final.service
