# What the scripts share: root where it is needed, and Debian's or Ubuntu's packages.
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    else
        command -v sudo >/dev/null || fail "this step needs root, and there is no sudo: $*"
        sudo "$@"
    fi
}

install_packages() {
    command -v apt-get >/dev/null ||
        fail "this is not Debian or Ubuntu. Install what they call $*, and run this again."
    echo "Installing with apt: $*"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    # One broken source of a third party fails the update, and need not fail the install.
    as_root "${apt[@]}" update || true
    as_root "${apt[@]}" install --no-install-recommends "$@" >/dev/null </dev/null
}

# Takes PROGRAM:PACKAGE pairs. A program counts wherever it came from, so Docker's own packages do.
need() {
    local pair missing=()
    for pair; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

need_dockerd() {
    local pairs=(dockerd:docker.io iptables:iptables)
    if grep -qs Y /sys/module/apparmor/parameters/enabled; then
        pairs+=(apparmor_parser:apparmor)
    fi
    need "${pairs[@]}"
}

# For packages that bring no program.
need_packages() {
    local package missing=()
    for package; do
        dpkg-query -Wf '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

# Like `need`, for servers that the tests run by themselves. Debian would start each on the real
# network, now and at every boot.
need_servers() {
    local pair policy=/usr/sbin/policy-rc.d
    for pair; do command -v "${pair%%:*}" >/dev/null || break; done
    command -v "${pair%%:*}" >/dev/null && return
    enabled() { find /etc/systemd/system/*.wants /etc/rc2.d -type l ! -name 'K*' 2>/dev/null | sort; }
    local before unit
    before=$(enabled || true)
    (
        if [ ! -e $policy ]; then
            trap 'as_root rm -f $policy' EXIT
            printf '#!/bin/sh\nexit 101\n' | as_root tee $policy >/dev/null
            as_root chmod +x $policy
        fi
        need "$@"
    )
    if [ -d /run/systemd/system ]; then
        for unit in $(comm -13 <(echo "$before") <(enabled) | sed -E 's|.*/(S[0-9]+)?||'); do
            as_root systemctl --quiet disable "$unit"
        done
    fi
}
