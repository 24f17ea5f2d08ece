# Part of a member's first process. It keeps /etc/hosts current.
. $start/cluster/ssh

# Drop the machine's line for this host: no other member reaches that address.
learn_names() {
    names=$(awk -v own="$(hostname)" '$2 != own' $start/hosts && cat $start/cluster/hosts) &&
        follow /etc/hosts "$names"
}

learn_names
(
    exec 3<>$start/cluster/changed
    # Also retry every minute, in case an attempt has failed for lack of memory.
    while learn_names || :; do read -r -t 60 _ <&3; done
) &
