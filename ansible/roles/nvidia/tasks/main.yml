---
- name: Look for NVIDIA's driver
  ansible.builtin.stat:
    path: /proc/driver/nvidia
  register: nvidia_driver

- name: Let Docker pass cards on
  when: nvidia_driver.stat.exists
  block:
    - name: Add the toolkit's repository
      when: labyard_nvidia_repository | length > 0
      block:
        - name: Install what reads apt's sources
          ansible.builtin.apt:
            name: python3-debian

        - name: Name it to apt
          ansible.builtin.deb822_repository:
            name: nvidia-container-toolkit
            uris: "{{ labyard_nvidia_repository }}"
            suites: /
            signed_by: "{{ labyard_nvidia_key }}"
          register: nvidia_source

    - name: Install the NVIDIA Container Toolkit
      ansible.builtin.apt:
        name: nvidia-container-toolkit
        update_cache: "{{ nvidia_source is changed }}"
      notify: Restart Docker
