"""A person with an account, a token, and a key for stock OpenSSH."""

import subprocess

from labyard import Client
from tests.lab.hosts import clean_variables
from tests.lab.machine import PROGRAMS
from tests.lab.waiting import until

PASSWORD = "correct horse"


class Member:
    def __init__(self, lab, name, **account):
        self.name = name
        self.home = lab.ground.folder / "homes" / name
        self.home.mkdir(parents=True)
        self.uid = lab.admin.add_person(name, PASSWORD, **account).uid
        self.token = lab.admin.new_token(name, PASSWORD)
        self.client = Client(lab.hub.url, self.token)
        self.key = self.home / "key"
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.key], check=True)
        self.public_key = self.key.with_suffix(".pub").read_text()
        self.client.add_ssh_key(self.public_key)
        self.ssh_options = [*lab.ssh_options, "-i", str(self.key)]

    def create(self, name, **spec):
        return self.settle(self.client.create(name, **spec))

    def settle(self, environment):
        return self.client.wait(environment, timeout=120)

    def until_state(self, name, state):
        def look():
            environment = self.client.environment(name)
            return environment if environment.state == state else None

        return until(look, what=lambda: f"{state}, and it is {self.client.environment(name)}")

    def ssh_line(self, name, *flags):
        user = f"{self.name}+{name}" if name else self.name
        return ["ssh", *self.ssh_options, *flags, f"{user}@127.0.0.1"]

    def ssh(self, name, command, *flags, stdin=""):
        return run(*self.ssh_line(name, *flags), command, stdin=stdin)

    def output(self, name, command):
        done = self.ssh(name, command)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def labyard(self, *arguments, stdin="", signed_in=True):
        variables = {"LABYARD_URL": self.client.url, "LABYARD_TOKEN": self.token}
        variables = {"HOME": str(self.home), **(variables if signed_in else {})}
        return run(PROGRAMS / "labyard", *arguments, stdin=stdin, **variables)


def run(*command, stdin="", **variables):
    return subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=isinstance(stdin, str),
        timeout=120,
        env=clean_variables(**variables),
    )
