---
- name: Find the commit to install
  ansible.builtin.command:
    argv: [git, -C, "{{ program_clone }}", rev-parse, --verify, "{{ labyard_version }}^{commit}"]
  register: program_commit
  changed_when: false
  check_mode: false
  delegate_to: localhost
  become: false

- name: Look for that release
  ansible.builtin.stat:
    path: "{{ program_release }}/installed"
  register: program_installed

# Beside the one that runs, so that no file changes under a process.
- name: Install it
  ansible.builtin.include_tasks: install.yml
  when: not program_installed.stat.exists

- name: Make it the current one
  ansible.builtin.file:
    path: /opt/labyard/current
    src: "{{ program_release }}"
    state: link

- name: Put the commands on the path
  ansible.builtin.file:
    path: /usr/local/bin/{{ item }}
    src: /opt/labyard/current/bin/{{ item }}
    state: link
  loop: [labyard, labyard-agent]
