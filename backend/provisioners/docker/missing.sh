# Part of the first process. It notices when a command looks for a dataset that is not mounted.
#
# /datasets/NAME is then a link to one of these links, which lead nowhere. The kernel gives a link
# an access time whenever a path goes through it, so any time other than 0 means that one has.
missing=/run/.missing-datasets
mkdir $missing
for name in $(cat $here/datasets); do
    ln -s "/datasets/.$name-is-not-available" "$missing/$name"
    touch -h -d @0 "$missing/$name"
done

first_missing_dataset() {
    stat -c '%X %n' $missing/* 2>/dev/null | sed -n "s|^[1-9][0-9]* $missing/| missing=|p" | head -n 1
}
