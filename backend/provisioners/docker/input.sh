# Part of the first process. It opens the command's standard input as descriptor 7.

# The agent appends to the file `input`, and creates `input-ended` after the last byte.
pass_input_on() {
    until [ -e $here/input-ended ]; do
        cat || return
        sleep 0.2
    done
    cat
}

if [ -e $here/input ]; then
    # An empty here-document is a pipe. A named pipe would block a program that opens /dev/stdin.
    exec 7<<END
END
    chown "$UID" /proc/self/fd/7
    exec 8>/proc/self/fd/7
    pass_input_on <$here/input >&8 7<&- 8>&- &
    exec 8>&-
elif [ -e $here/input-is-unreadable ]; then
    exec 7>/dev/null
else
    exec 7</dev/null
fi
