---
- name: Install the NFS client
  ansible.builtin.apt:
    name: nfs-common
    install_recommends: false

# Root makes and changes nothing in one that is mounted already.
- name: Make the mount points
  ansible.builtin.command:
    argv: [mkdir, -p, "{{ item.path }}"]
    creates: "{{ item.path }}"
  loop: "{{ labyard_nfs_mounts }}"

- name: Name them in fstab
  ansible.builtin.lineinfile:
    path: /etc/fstab
    regexp: ^[^#\s]\S*\s+{{ item.path | regex_escape }}\s
    line: "{{ item.source }} {{ item.path }} nfs {{ item.options | default('nosuid,nodev') }},_netdev,nofail 0 0"
    create: true
    mode: "0644"
  loop: "{{ labyard_nfs_mounts }}"

- name: Mount them
  ansible.builtin.shell:
    cmd: findmnt --mountpoint {{ item.path | quote }} || mount {{ item.path | quote }}
  loop: "{{ labyard_nfs_mounts }}"
  register: nfs_mounted
  changed_when: nfs_mounted.stdout == ''
