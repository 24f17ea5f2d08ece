# The rest of the first process, for a start with a command. Nothing can kill this process from
# inside, so the command's end is always seen.
here=$start/command

# While these are open, writes wait for a log writer that is restarting, and do not fail.
exec 3<>$here/output 4<>$here/ending 5<>$here/errors 6<>$here/place
# In a stop the machine signals every program itself, and first says so with SIGUSR1.
stopped=0 first=-1
trap 'stopped=1 woken=1' USR1

# Nothing writes to this pipe. Unlike sleep, reading it takes no new process.
wait_for() {
    until [ -e "$1" ]; do read -r -t 0.01 _ <>$here/silent; done
}

# A run with retries notes its folders on the disk, so that each attempt uses the same ones.
. $here/folders
recall() {
    [ "$ATTEMPTS_OF" ] && [ -s $kept/$ATTEMPTS_OF.$1 ] && cat $kept/$ATTEMPTS_OF.$1
}
remember() {
    [ -z "$ATTEMPTS_OF" ] || { sync -f / && printf %s "$2" >$kept/$ATTEMPTS_OF.$1 && sync -f /; }
}
. $here/upload.sh 3>&- 4>&- 5>&- 6>&-
wait_for $here/began

. $here/folder.sh 3>&- 4>&- 5>&- 6>&-
printf '%s %s' $source "$folder" >&6
. $here/input.sh

trap 'stopped=1 woken=1; kill -TERM $first 2>/dev/null' TERM
/.labyard/kit/ssh/env -i --default-signal SHELL="$shell" \
    $PATH/setsid $as_owner $PATH/sh $here/script "$folder" \
    <&7 >$here/output 2>$here/errors 3>&- 4>&- 5>&- 6>&- 7<&- &
pid=$!
exec 7<&-
[ ! -e $here/stops-its-own ] || first=$pid
while :; do
    woken=
    wait $pid
    status=$?
    [ "$woken" ] && [ $status -gt 128 ] || break
done
was_stopped=$stopped

# Background jobs get ten seconds to finish by themselves, such as the gzip in `> >(gzip >f)`.
tries=200 left=
while [ $stopped:$first = 0:-1 ] && kill -0 -$pid 2>/dev/null; do
    [ $((tries -= 1)) -gt 0 ] || { left=" left"; break; }
    sleep 0.05
done
! has_read_abandoned_input || status=125

kills=0
for events in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ ! -e $events ] || kills=$(awk '$1 == "oom_kill" { print $2 }' $events)
done
echo "$status $was_stopped ${kills:-0}$left" >&4
wait_for $here/kept/ending

# Programs that the command left running get SIGTERM, as in any stop, and five seconds.
[ $stopped:$first = 1:-1 ] || kill -TERM -1 2>/dev/null
tries=100
while kill -0 -1 2>/dev/null && { [ $stopped = 1 ] || [ $((tries -= 1)) -gt 0 ]; }; do
    sleep 0.05
done
exit 0
