# cloud-init cannot run on a disk that is full, and then nobody could get in to empty it. So some
# room is set aside, and this gives back as much as is needed, before cloud-init runs.
# Only a try tells, since ext4 counts blocks as free that not even root may have.
for piece in /var/lib/labyard/inodes/*; do
    # A file system without a fixed number of inodes gives 0 for the total.
    [ "$(stat -fc %c /)" -gt 0 ] && [ "$(stat -fc %d /)" -lt 150 ] || break
    rm -rf "$piece"
done
trial=/var/lib/labyard/room/.trial
for piece in /var/lib/labyard/room/*; do
    fallocate -l 4M $trial 2>/dev/null && break
    rm -f "$piece" $trial && sync
done
rm -f $trial && sync
