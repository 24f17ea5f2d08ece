# Ways to write a system file at each start. A file is written only when it differs, so that an
# environment with a full disk still starts.
kept=/var/lib/labyard
written=$kept/written

newline='
'

# Sets $content to a small file's text, or to nothing. Unlike "$(cat FILE)", it starts no process.
read_content() {
    content= line=
    [ -f "$1" ] || return 0
    while IFS= read -r line; do content=$content$line$newline; done <"$1"
    content=$content$line
    while [ "${content%"$newline"}" != "$content" ]; do content=${content%"$newline"}; done
}

# For a file that the owner may have made large, which the shell would be slow to read.
holds() {
    if [ -s "$1" ]; then [ "$(cat "$1")" = "$2" ]; else [ -e "$1" ] && [ -z "$2" ]; fi
}

make_folders() {
    for wanted; do [ -d "$wanted" ] || { mkdir -p "$@"; return; }; done
}

# Replaces a file, with a mode.
put() {
    holds "$1" "$3" || { [ ! -e "$1" ] && [ -z "$3" ]; } ||
        { printf '%s\n' "$3" >"$1.new" && chmod "$2" "$1.new" && mv "$1.new" "$1"; }
}

# This keeps the file's mode and links, needs no space on a full disk, and never leaves it empty.
overwrite() {
    if [ ! -s "$1" ]; then
        printf '%s\n' "$2" >"$1"
    elif ! holds "$1" "$2"; then
        printf '%s\n' "$2" 1<>"$1" && truncate -s "$(printf '%s\n' "$2" | wc -c)" "$1"
    fi
}

append() {
    [ ! -s "$1" ] || [ -z "$(tail -c 1 "$1")" ] || echo >>"$1"
    printf '%s\n' "$2" >>"$1"
}

add_line() {
    [ -s "$1" ] && grep -qsxF -e "$2" "$1" || append "$1" "$2"
}

# Gives a file a text, and keeps the owner's edits: only the lines in which the text differs from
# that of the last call are changed. A file that is missing gets the whole text.
follow() {
    record=$written$1 text=$2
    if [ ! -e "$1" ] || [ ! -s "$record" ]; then
        [ ! -L "$1" ] || rm -f "$1"
    elif read_content "$record" && [ "$content" = "$2" ]; then
        return
    else
        text=$(NEW=$2 awk "$merge" "$record" "$1") || return
    fi
    overwrite "$1" "$text" && make_folders "${record%/*}" && overwrite "$record" "$2"
}

# The new lines take the place of the first one that has gone.
merge='
BEGIN {
    count = split(ENVIRON["NEW"], new, "\n")
    for (i = 1; i <= count; i++) {
        is_new[new[i]] = 1
        if (split(new[i], words) > 1) address_of[words[2]] = words[1]
    }
}
NR == FNR {
    is_old[$0] = 1
    if (!($0 in is_new) && $1 ~ /^[0-9.]+$/ && ($2 in address_of)) moved[$1] = address_of[$2]
    next
}
($0 in is_old) && !($0 in is_new) { if (!place) place = total + 1; next }
{
    # A name that the owner gave to an old address in /etc/hosts goes to the new one.
    if (($1 in moved) && !($0 in is_new)) sub(/[0-9.]+/, moved[$1])
    lines[++total] = $0
    has[$0] = 1
}
END {
    if (!place) place = total + 1
    for (n = 1; n <= total + 1; n++) {
        if (n == place)
            for (i = 1; i <= count; i++) if (!(new[i] in is_old) && !(new[i] in has)) print new[i]
        if (n <= total) print lines[n]
    }
}'

# The file has only one line, so a new name replaces whatever it holds.
follow_host_name() {
    read_content $written/etc/hostname
    [ "${content:-$1}" = "$1" ] || rm -f $written/etc/hostname
    follow /etc/hostname "$1"
}
