# The first process inside every container, started by outer.sh and run by the bootstrap busybox. It
# makes sure that the owner has an account, and keeps sshd running. With a command, it continues in
# command.sh.
start=/.labyard/start
HOME_IS=$1
cd /
PATH=/.labyard/kit/bin
. $start/owner
. $start/account
. $start/image
. $start/network-files
. $start/system
. $start/follow-time-zone
[ "$MAY_NEST:$MAY_BE_ROOT" != 1:1 ] || . $start/nesting

# Docker signals only this process. Forward the signal, and exit when the others have.
stop() {
    kill -TERM -1 2>/dev/null
    while kill -0 -1 2>/dev/null; do sleep 0.05; done
    exit 0
}
trap stop TERM

# The owner's variables are set only once root's rights are gone.
as_owner="/.labyard/kit/ssh/setpriv --reuid $UID --regid $GID --init-groups"
. $start/entrypoint
keep_sshd() {
    while :; do
        /.labyard/kit/ssh/sshd -D -e -f $start/sshd_config &
        wait $!
        # If it has never listened, the agent then fails the start.
        ln -sf ended /run/.sshd-has-ended
        # Sleep in the background, since a signal would otherwise wait for it.
        sleep 1 &
        wait $!
    done
}
[ -e $start/command/script ] || keep_sshd
keep_sshd &
. $start/command/command.sh
