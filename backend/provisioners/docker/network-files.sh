# Part of the first process. It brings the start's network settings into the files on the disk.

# Without root the disk cannot be written, and these three files are mounts.
[ ! -e $start/no-root ] || written=/run/.written

follow /etc/resolv.conf "$(cat $start/resolv.conf)"
follow_host_name "$(cat $start/hostname)"
if [ -e $start/cluster/join ]; then
    . $start/cluster/join
else
    follow /etc/hosts "$(cat $start/hosts)"
fi
