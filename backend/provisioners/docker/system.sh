# Part of the first process. It gives any image what the default one has: root, variables, a driver.
mkdir -p /etc/sudoers.d /etc/profile.d

if [ "$MAY_BE_ROOT" = 1 ]; then
    # sudo skips a file with a dot in its name, and the owner's name may have one.
    put /etc/sudoers.d/labyard 440 "#$UID ALL=(ALL:ALL) NOPASSWD: ALL"
    # An image without sudo gets ours, until one is installed over it.
    has_sudo=
    for sudo in /usr/bin/sudo /bin/sudo /usr/local/bin/sudo; do
        [ -e $sudo ] && [ "$(readlink $sudo)" != $start/sudo ] && has_sudo=1
    done
    if [ -z "$has_sudo" ]; then
        [ -e /usr/bin/sudo ] || { mkdir -p /usr/bin && ln -sf $start/sudo /usr/bin/sudo; }
        mkdir -m 700 /run/.owner
        cp /.labyard/kit/ssh/setpriv /run/.owner/ && chmod 4755 /run/.owner/setpriv
        chown "$UID" /run/.owner
    fi
else
    rm -f /etc/sudoers.d/labyard
fi

# /etc/profile sets a PATH of its own for login shells.
put /etc/profile.d/00-labyard.sh 644 "[ ! -r $start/profile ] || . $start/profile"

if [ -d /usr/local/nvidia/lib64 ] && [ -d /etc/ld.so.conf.d ]; then
    # For programs that run without LD_LIBRARY_PATH, as under sudo.
    put /etc/ld.so.conf.d/labyard-nvidia.conf 644 /usr/local/nvidia/lib64
    /sbin/ldconfig 2>/dev/null
fi
