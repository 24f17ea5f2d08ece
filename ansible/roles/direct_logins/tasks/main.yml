---
- name: Read what they use now
  ansible.builtin.slurp:
    src: /sys/fs/cgroup/user.slice/memory.stat
  register: direct_logins_use

- name: Check that no program would be killed
  ansible.builtin.assert:
    that: direct_logins_bytes | int < labyard_login_memory_mib | int * 1024 * 1024
    fail_msg: Those who are logged in use more memory than is held back. Wait, or hold back more.
    quiet: true
  vars:
    direct_logins_bytes: "{{ direct_logins_use.content | b64decode | regex_findall('(?m)^anon ([0-9]+)') | first }}"

- name: Make a folder for the limits
  ansible.builtin.file:
    path: /etc/systemd/system/user.slice.d
    state: directory
    mode: "0755"

- name: Confine them
  ansible.builtin.copy:
    dest: /etc/systemd/system/user.slice.d/labyard.conf
    content: |
      # Ansible writes this file.
      [Slice]
      CPUQuota={{ [(labyard_login_cpus | float * 100) | int, 10] | max }}%
      MemoryMax={{ labyard_login_memory_mib }}M
    mode: "0644"
  notify: Apply the limits
