# cloud-init cannot run on a disk that is full, and then nobody could get in to empty it. So some
# room is set aside, and this gives back as much as is needed, before cloud-init runs.
for piece in /var/lib/labyard/room/*; do
    [ $(($(stat -fc '%f * %S' /))) -lt 4000000 ] || break
    rm -f "$piece" && sync
done
