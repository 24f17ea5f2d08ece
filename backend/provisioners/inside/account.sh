# Runs at each start. It makes the owner's account as the variables in `owner` describe it.

# Adds an entry, unless one has that name.
offer() {
    awk -F: -v name="${2%%:*}" '$1 "" == name "" { has = 1; exit } END { exit !has }' "$1" \
        2>/dev/null || append "$1" "$2"
}

is_on_the_disk() {
    [ "$(stat -Lc %d "$1")" = "$(stat -c %d /)" ]
}

# The last one is for a container whose image has no shell.
for shell in "$OWN_SHELL" /bin/bash /bin/sh /.labyard/kit/bin/sh; do
    [ -f "$shell" ] && [ -x "$shell" ] && break
done
mkdir -p /etc/sudoers.d /etc/profile.d /run/sshd $kept
IFS=: read -r old_name _ old_uid _ _ old_home old_shell 2>/dev/null <$kept/passwd
# The owner can write that file, and find would take other words as options.
case $old_uid in *[!0-9]*) old_uid= ;; esac
case $old_home in /*) ;; *) old_uid= ;; esac

# The owner joins the groups of the image's user only once, and so can leave them.
read_content $kept/joined
[ "$content" != "$NAME" ] || IMAGE_GIDS=
read_content $kept/group
[ -f /etc/group ] && current=/etc/group || current=/dev/null
groups=$(NAME=$NAME OURS=$OWN_GROUPS JOIN=$IMAGE_GIDS BEFORE=$content awk -f $start/groups $current) &&
    put /etc/group 644 "$groups" && put $kept/group 644 "$OWN_GROUPS" &&
    { [ -z "$IMAGE_GIDS" ] || put $kept/joined 644 "$NAME"; }

# While the directory says the same as at the last start, the entry stays as the owner changed it.
entry="$NAME:x:$UID:$GID::$OWN_HOME:$shell"
# A shell that the owner has chosen stays in any case, unless it would lock them out.
chosen=$(awk -F: -v name="$NAME" '$1 "" == name "" { print $7; exit }' /etc/passwd 2>/dev/null)
case $chosen in
"$old_shell" | */nologin | */false | */true) ;;
/*) [ "$old_name" = "$NAME" ] && [ -f "$chosen" ] && [ -x "$chosen" ] && shell=$chosen ;;
esac
read_content $kept/passwd
if [ "$chosen" != "$shell" ] || [ "$content" != "$entry" ] ||
    ! cut -d: -f1,3 /etc/passwd | grep -qxF -e "$NAME:$UID"; then
    put /etc/passwd 644 "$(
        printf '%s\n' "${entry%:*}:$shell"
        # Joined to text, since awk would take the names 007 and 7 as one number.
        awk -F: -v new="$NAME" -v old="$old_name" '$1 "" != new "" && $1 "" != old ""' \
            /etc/passwd 2>/dev/null
    )"
fi
offer /etc/passwd "root:x:0:0:root:/root:$shell"
offer /etc/passwd "sshd:x:65533:65534::/run/sshd:/bin/false"
[ -e /etc/shadow ] || (umask 077 && : >/etc/shadow)
# No password matches "*". Unlike "!", it does not make sshd take the account as locked.
offer /etc/shadow "$NAME:*:::::::"
unlock='$1 "" == name "" && $2 ~ /^!/ { $2 = "*"; was_locked = 1 } 1; END { exit !was_locked }'
unlocked=$(awk -F: -v OFS=: -v name="$NAME" "$unlock" /etc/shadow) &&
    printf '%s\n' "$unlocked" >/etc/shadow
# chsh and chfn would ask for a password, and the owner has none. They change only one's own entry.
if [ -f /etc/pam.d/chsh ] && [ ! -e $kept/chsh-allowed ]; then
    sed -i '/^auth.*pam_rootok/a auth sufficient pam_permit.so' /etc/pam.d/ch[sf][hn] &&
        echo yes >$kept/chsh-allowed
fi
[ -d /tmp ] || mkdir -m 1777 /tmp
[ -e /scratch ] || { mkdir /scratch && chown "$UID:$GID" /scratch; }

if [ "$HOME_IS" = own ] && [ ! -e "$OWN_HOME" ]; then
    homes=$(dirname "$OWN_HOME")
    make_folders "$homes"
    rm -rf "$homes/.new"
    cp -a /etc/skel "$homes/.new" 2>/dev/null || mkdir -p "$homes/.new"
    chown -R "$UID:$GID" "$homes/.new" && chmod 700 "$homes/.new" && mv "$homes/.new" "$OWN_HOME"
fi

# The image may have a home at this path, for an account that the owner's has replaced.
if [ "$HOME_IS" = own ] && other=$(stat -Lc %u "$OWN_HOME") && [ "$other" != "$UID" ] &&
    [ "$(cd "$OWN_HOME" && pwd -P)" != / ] && is_on_the_disk "$OWN_HOME"; then
    # Folders come first, since each file is copied to the disk, which may fill up.
    for type in "-type d" "! -type d"; do
        find "$OWN_HOME/" -xdev -user "$other" $type -exec chown -h "$UID:$GID" {} +
    done
fi

# After a hand-over, or a new UID in the directory, give the former owner's files to the new one.
if [ -n "$old_uid" ] && [ "$old_uid" != "$UID" ]; then
    [ "$HOME_IS:$old_home" = "lab:$OWN_HOME" ] && old_home=$kept/vscode-server
    find "$old_home" /scratch $kept/containers -xdev -user "$old_uid" \
        -exec chown -h "$UID:$GID" {} + 2>/dev/null
fi
put $kept/passwd 644 "$entry"

if [ "$MAY_BE_ROOT" = 1 ]; then
    # sudo skips a file with a dot in its name, and the owner's name may have one.
    rule="#$UID ALL=(ALL:ALL) NOPASSWD: ALL"
    follow /etc/sudoers.d/labyard "$rule
$SUDO_SETTINGS"
    # These lines always come back, so that a start undoes a mistake that has taken sudo away.
    add_line /etc/sudoers.d/labyard "$rule" && chmod 440 /etc/sudoers.d/labyard
    [ ! -f /etc/sudoers ] || grep -q '^[#@]includedir .*/sudoers.d' /etc/sudoers ||
        append /etc/sudoers "#includedir /etc/sudoers.d"
else
    rm -f /etc/sudoers.d/labyard
fi

# /etc/profile sets a PATH of its own for login shells.
add_line /etc/profile.d/00-labyard.sh "[ ! -r $start/profile ] || . $start/profile"
