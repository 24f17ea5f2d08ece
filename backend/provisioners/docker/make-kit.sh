#!/bin/sh
# Runs once, in a container of the default image. It copies busybox, OpenSSH's server and Python,
# with their libraries and loader, to where every environment finds them, whatever its image holds.
set -eu
kit=/.labyard/kit
mkdir -p $kit/bin $kit/lib $kit/ssh

cp "$(command -v busybox)" $kit/bin/busybox
$kit/bin/busybox --install -s $kit/bin

# For images that have no descriptions of terminals.
mkdir $kit/terminfo
for folder in /lib/terminfo /usr/share/terminfo; do
    [ ! -d $folder ] || cp -RL $folder/. $kit/terminfo
done

# From OpenSSH 9.8 on, sshd runs helper programs. setpriv serves images without sudo.
# Unlike busybox's, this env can give a command the signals that a shell has had it ignore.
for program in /usr/sbin/sshd /usr/lib/openssh/sshd-session /usr/lib/openssh/sshd-auth \
    /usr/bin/setpriv /usr/bin/env /usr/bin/nsenter /usr/bin/unshare; do
    [ -e $program ] || continue
    cp $program $kit/ssh/
    ldd $program | grep -o '/[^ ]*' | xargs cp -L -t $kit/lib
done
# For images whose nsswitch.conf names it. Their own would not fit our C library.
cp -L /usr/lib/*/libnss_compat.so.2 $kit/lib
loader=$kit/lib/$(basename "$(patchelf --print-interpreter /usr/sbin/sshd)")

# Python, for the client. The agent has already put the client and its libraries there.
python=$(realpath /usr/bin/python3)
library=$kit/python/lib/${python##*/}
mkdir -p $kit/python/bin "$library"
cp "$python" $kit/python/bin/python3
# The files keep their times, so that their compiled forms stay valid.
tar -c -C "/usr/lib/${python##*/}" --exclude=sitecustomize.* --exclude=test --exclude='_test*' \
    --exclude=lib2to3 --exclude=distutils --exclude=pydoc_data --exclude=unittest \
    --exclude='nis.*' --exclude='_dbm.*' . | tar -x -C "$library"
ldd "$python" "$library"/lib-dynload/*.so | awk '$2 == "=>" { print $3 }' | sort -u |
    xargs cp -L -t $kit/lib /usr/lib/*/libgcc_s.so.1
cat >"$library/sitecustomize.py" <<'END'
# Python sets this variable where the locale is missing. The programs that it starts must not get it.
import os
if os.environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
    del os.environ["LC_CTYPE"]
    with open("/proc/self/environ", "rb") as given:
        for pair in given.read().split(b"\0"):
            if pair.startswith(b"LC_CTYPE="):
                os.environb[b"LC_CTYPE"] = pair.partition(b"=")[2]
END

for program in "$kit"/ssh/* $kit/python/bin/python3; do
    # An RPATH, unlike a RUNPATH, also holds for the libraries' own libraries. In the other order,
    # patchelf 0.18 gives Debian 13's Python overlapping segments, and it crashes.
    patchelf --force-rpath --set-rpath $kit/lib "$program"
    patchelf --set-interpreter "$loader" "$program"
done

# sshd executes itself anew for each connection, with -R. This wrapper then starts an audit session,
# as pam_loginuid would. All programs of the connection inherit its number, and cannot change it.
mkdir $kit/libexec
for program in sshd sshd-session; do
    [ -e $kit/ssh/$program ] || continue
    mv $kit/ssh/$program $kit/libexec/
    cat >$kit/ssh/$program <<END
#!$kit/bin/sh
case " \$* " in
*" -R "*)
    . /.labyard/start/owner && printf %s "\$UID" 2>/dev/null >/proc/self/loginuid
    # Unlike the file of settings, an argument can hold a variable that has several lines.
    [ ! -s /.labyard/start/sshd-option ] || set -- -o "\$($kit/bin/cat /.labyard/start/sshd-option)" "\$@"
    ;;
esac
exec -a $kit/ssh/$program $kit/libexec/$program "\$@"
END
    chmod +x $kit/ssh/$program
done

# Of Pygments, the client loads only a few modules.
$kit/python/bin/python3 -I -m compileall -q -x 'pygments/(lexers|styles|formatters)/[a-z]' \
    "$library/sitecustomize.py" $kit/python/lib/python3

# The first folder is on the PATH in every container, and the second only in the default image.
mkdir $kit/programs $kit/default-image
cat >$kit/programs/labyard <<END
#!$kit/python/bin/python3 -I
from labyard.cli import main
main()
END
cat >$kit/slurm <<END
#!$kit/python/bin/python3 -I
from labyard.slurm.commands import main
main()
END
chmod +x $kit/programs/labyard $kit/slurm $kit/dev-tool
for name in sbatch squeue scancel sacct sinfo srun scontrol; do ln -s ../slurm $kit/programs/$name; done
for name in uv uvx; do ln -s ../dev-tool $kit/programs/$name; done
system=$($kit/python/bin/python3 -Ic 'import sys; print(sys.implementation._multiarch)')
for name in cc c++ cpp gcc g++ gcc-ar gcc-nm gcc-ranlib gcov make addr2line ar as c++filt ld nm \
    objcopy objdump ranlib readelf size strings strip "$system-gcc" "$system-g++" "$system-gcc-ar" \
    python3-config buildah crun jupyter jupyter-lab; do
    ln -s ../dev-tool "$kit/default-image/$name"
done
chmod -R a+rX,go-w $kit
