---
- name: Read the portal's self-signed certificate
  ansible.builtin.slurp:
    src: "{{ labyard_self_signed }}"
  delegate_to: "{{ labyard_first_portal }}"
  register: labyard_own_certificate
  when: labyard_is_self_signed

- name: Keep what to trust
  ansible.builtin.set_fact:
    labyard_trusted: >-
      {{ labyard_own_certificate.content | b64decode if labyard_is_self_signed
         else lookup('ansible.builtin.file', labyard_ca_file) ~ '\n' if labyard_ca_file else '' }}
