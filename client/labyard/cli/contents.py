"""The commands under their headings, so that help imports none of them and a call only its own."""

# Each with its module and its line in the help.
SECTIONS = {
    "Environments": {
        "create": ("environments", "Ask for an environment, and wait until it runs"),
        "list": ("environments", "List your environments"),
        "show": ("environments", "Show its state, size and ssh line"),
        "stop": ("environments", "Give its room back, and keep its files"),
        "start": ("environments", "Start it again"),
        "extend": ("environments", "Lengthen its guarantee"),
        "resize": ("resizing", "Give it other CPUs, memory or GPUs"),
        "delete": ("trash", "Stop it, and move it to the trash"),
        "wait": ("watching", "Wait for it, and show its steps"),
    },
    "The trash": {
        "trash": ("trash", "Deleted environments, and the disks of finished runs"),
        "undelete": ("trash", "Bring one back, with its files"),
        "purge": ("trash", "Remove one for good"),
    },
    "Looking at one": {
        "top": ("watching", "What is in use now"),
        "chart": ("usage", "What it has used over time"),
        "history": ("environments", "Where it was placed, when it stopped, and why"),
        "boot-log": ("environments", "The end of a VM's console"),
    },
    "Getting in": {
        "ssh": ("ssh", "Open a shell, or run a command"),
        "ssh-config": ("ssh_config", "Names such as train.lab, for ssh and VS Code"),
        "open": ("opening", "Open JupyterLab or another app in your browser"),
        "share": ("sharing", "Let a colleague in for a time"),
        "unshare": ("sharing", "Shut them out again"),
    },
    "Room and time": {
        "free": ("room", "What is free now"),
        "reserve": ("reservations", "Book room ahead, once or weekly"),
        "reservations": ("reservations", "Your bookings"),
        "availability": ("room", "Whether this fits, and else what does"),
        "calendar": ("room", "What holds each machine's room in the coming week"),
        "queue": ("room", "What waits for room"),
        "priority": ("room", "Change the priority of what waits"),
        "quota": ("room", "How much you may be guaranteed"),
        "usage": ("usage", "What was leased, and how much of it was used"),
    },
    "Larger work": {
        "run": ("run", "Run one command in an environment of its own"),
        "runs": ("runs", "Runs and arrays: their logs, files and ends"),
        "cluster": ("clusters", "Environments that start together, on a private network"),
    },
    "The lab": {
        "machines": ("machines", "Its machines, and what is free on them"),
        "presets": ("room", "The sizes that have names"),
        "images": ("images", "Its catalogue, and your own images"),
        "datasets": ("datasets", "Shared folders, which appear in /datasets"),
        "notices": ("notices", "What Labyard has to tell you"),
        "events": ("watching", "Print changes as they happen"),
        "admin": ("admin", "Machines, people, quotas and the audit log"),
    },
    "Your account": {
        "login": ("account", "Sign in, with your Kerberos ticket or your password"),
        "logout": ("account", "Forget the token on this computer"),
        "whoami": ("account", "Who you are signed in as"),
        "keys": ("account", "The SSH keys that let you in"),
        "tokens": ("tokens", "Tokens for scripts"),
        "time-zone": ("account", "In which your times are read and shown"),
        "completion": (
            "completion",
            "The script that makes Tab complete flags and names",
        ),
    },
}

MODULES = {name: module for rows in SECTIONS.values() for name, (module, _) in rows.items()}

# The modules whose commands come after one word.
WORDS = {
    MODULES[word]: word for word in ("runs", "cluster", "datasets", "images", "tokens", "admin")
}
