# Part of the first process. It gives any image what the default one has: sudo, and a driver.
if [ "$MAY_BE_ROOT" = 1 ]; then
    # An image without sudo gets ours, until one is installed over it.
    has_sudo=
    for sudo in /usr/bin/sudo /bin/sudo /usr/local/bin/sudo; do
        [ -e $sudo ] && [ ! $sudo -ef $start/sudo ] && has_sudo=1
    done
    if [ -z "$has_sudo" ]; then
        [ -e /usr/bin/sudo ] || { mkdir -p /usr/bin && ln -sf $start/sudo /usr/bin/sudo; }
        mkdir -m 700 /run/.owner
        cp /.labyard/kit/ssh/setpriv /run/.owner/ && chmod 4755 /run/.owner/setpriv
        chown "$UID" /run/.owner
    fi
fi

# PAM would lower this to 1024 under sudo. It makes no soft limit higher than the hard one.
limits=/etc/security/limits.d/00-labyard.conf
[ -e $limits ] || [ ! -d ${limits%/*} ] ||
    printf '%s soft nofile 1048576\n' '*' root 2>/dev/null >$limits

# A login's XDG_RUNTIME_DIR. Podman would otherwise use /tmp, and find a dead boot's state there.
mkdir -p -m 700 "/run/user/$UID" && chown "$UID:$GID" "/run/user/$UID"

# This is for programs that run without LD_LIBRARY_PATH.
libraries=/etc/ld.so.conf.d/labyard-nvidia.conf
if [ -d /usr/local/nvidia/lib64 ] && [ -d ${libraries%/*} ]; then
    put $libraries 644 "$(cat $start/cuda-compat 2>/dev/null; echo /usr/local/nvidia/lib64)"
    /sbin/ldconfig 2>/dev/null
elif [ -e $libraries ]; then
    rm $libraries && /sbin/ldconfig 2>/dev/null
fi
