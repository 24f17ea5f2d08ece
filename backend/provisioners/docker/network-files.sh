# Part of the first process. It brings the start's network settings into the files on the disk.

# Without root the disk cannot be written, and these three files are mounts.
[ ! -e $start/no-root ] || written=/run/.written

read_content $start/resolv.conf && follow /etc/resolv.conf "$content"
read_content $start/hostname && follow_host_name "$content"
if [ -e $start/cluster/join ]; then
    . $start/cluster/join
else
    read_content $start/hosts && follow /etc/hosts "$content"
fi
