---
- name: Install ssh
  ansible.builtin.apt:
    name: [openssh-client, ca-certificates]

- name: Read the gateway's host key
  ansible.builtin.command:
    argv:
      - /opt/labyard/current/bin/python
      - -c
      - import asyncssh, sys; print(asyncssh.read_private_key(sys.argv[1]).export_public_key().decode())
      - "{{ labyard_data }}/keys/gateway"
  delegate_to: "{{ labyard_first_portal }}"
  register: terminal_key
  changed_when: false
  check_mode: false

- name: Make it known
  ansible.builtin.known_hosts:
    path: /etc/ssh/ssh_known_hosts
    name: "{{ terminal_name }}"
    key: "{{ terminal_name }} {{ terminal_key.stdout | trim }}"
  vars:
    terminal_name: "{{ labyard_ssh_host if labyard_ssh_port | int == 22 else '[%s]:%s' | format(labyard_ssh_host, labyard_ssh_port) }}"

- name: Let everyone read that
  ansible.builtin.file:
    path: /etc/ssh/ssh_known_hosts
    mode: "0644"

- name: Give the lab its short name
  ansible.builtin.copy:
    dest: /etc/ssh/ssh_config.d/labyard.conf
    content: |
      # Ansible writes this file.
      Host {{ labyard_ssh_alias }}
          HostName {{ labyard_ssh_host }}
          Port {{ labyard_ssh_port }}
          GSSAPIAuthentication {{ 'yes' if 'kerberos' in labyard_settings else 'no' }}
          GSSAPIDelegateCredentials {{ 'yes' if labyard_settings.kerberos.hold_tickets | default(false) else 'no' }}
          ServerAliveInterval 60
    mode: "0644"

- name: Find the certificate to trust
  ansible.builtin.import_role:
    name: labyard
    tasks_from: certificate

- name: Trust it
  ansible.builtin.copy:
    dest: /usr/local/share/ca-certificates/labyard.crt
    content: "{{ labyard_trusted }}"
    mode: "0644"
  when: labyard_trusted | length > 0
  notify: Renew the list of certificates
