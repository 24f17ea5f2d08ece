# The first process of every container, run by the kit's busybox.
# It waits for the disk, makes sure that the owner has an account, and keeps sshd running.
start=/.labyard/start
read -r _ <$start/go || exit 1
cd /
PATH=/.labyard/kit/bin
. $start/owner

# A file is rewritten only when it differs, so that an environment with a full disk still starts.
put() {
    [ "$(cat "$1" 2>/dev/null)" = "$3" ] && return
    printf '%s\n' "$3" >"$1.new" && chmod "$2" "$1.new" && mv "$1.new" "$1"
}

# Gives a name and number to an entry of passwd or group. An entry that has both is left as the
# owner changed it. Otherwise ours comes first, to win over an image's own use of the number.
claim() {
    awk -F: -v name="$2" -v id="$3" '$1 == name && $3 == id { found = 1 } END { exit !found }' \
        "$1" 2>/dev/null && return
    put "$1" 644 "$(
        echo "$4"
        awk -F: -v name="$2" '$1 != name' "$1" 2>/dev/null
    )"
}

# Adds an entry, unless one has that name.
offer() {
    cut -d: -f1 "$1" 2>/dev/null | grep -qxF -e "${2%%:*}" || echo "$2" >>"$1"
}

shell=/bin/sh
[ -x /bin/bash ] && shell=/bin/bash
[ -x $shell ] || {
    echo "The image has no shell at /bin/sh." >&2
    exit 1
}

mkdir -p /etc /run/sshd
claim /etc/group "$NAME" "$GID" "$NAME:x:$GID:"
claim /etc/passwd "$NAME" "$UID" "$NAME:x:$UID:$GID::/home/$NAME:$shell"
offer /etc/passwd "root:x:0:0:root:/root:$shell"
offer /etc/passwd "sshd:x:65533:65534::/run/sshd:/bin/false"
[ -e /etc/shadow ] || (umask 077 && : >/etc/shadow)
# No password matches "*". Unlike "!", it does not make sshd take the account as locked.
offer /etc/shadow "$NAME:*:::::::"
[ -d /tmp ] || mkdir -m 1777 /tmp
# sudo skips a file with a dot in its name, and the owner's name may have one.
mkdir -p /etc/sudoers.d
put /etc/sudoers.d/labyard 440 "#$UID ALL=(ALL:ALL) NOPASSWD: ALL"

if [ ! -e "/home/$NAME" ]; then
    mkdir -p /home
    rm -rf /home/.new
    cp -a /etc/skel /home/.new 2>/dev/null || mkdir -p /home/.new
    chown -R "$UID:$GID" /home/.new && chmod 700 /home/.new && mv /home/.new "/home/$NAME"
fi

# Docker signals this process alone. Pass it on, and leave when the others have.
stop() {
    kill -TERM -1 2>/dev/null
    while kill -0 -1 2>/dev/null; do sleep 0.05; done
    exit 0
}
trap stop TERM

/.labyard/kit/ssh/sshd -t -f $start/sshd_config || exit 1
while :; do
    /.labyard/kit/ssh/sshd -D -e -f $start/sshd_config &
    wait $!
    sleep 1
done
