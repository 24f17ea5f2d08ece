---
- name: Install libvirt and QEMU
  ansible.builtin.apt:
    # Until Debian 12 and Ubuntu 22.04, virtiofsd comes with QEMU.
    name: >-
      {{ ['libvirt-daemon-system', 'qemu-system-x86', 'qemu-utils', 'dnsmasq-base']
         + ([] if ansible_facts.distribution_release in ['bookworm', 'jammy'] else ['virtiofsd']) }}
    install_recommends: false

# libvirtd ends when it is idle, and its socket starts it again.
- name: Run libvirt
  ansible.builtin.systemd_service:
    name: libvirtd.socket
    state: started
    enabled: true
