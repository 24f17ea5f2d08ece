---
- name: Make a folder for it
  ansible.builtin.file:
    path: "{{ portal_key | dirname }}"
    state: directory
    mode: "0700"

# It is no authority, so whoever trusts it trusts it for these names alone.
- name: Make it
  ansible.builtin.command:
    cmd: >-
      openssl req -x509 -noenc -days 3650 -newkey ec -pkeyopt ec_paramgen_curve:P-256
      -subj /CN=Labyard -addext basicConstraints=critical,CA:FALSE
      -addext subjectAltName={{ (portal_names + groups.portals) | unique | map('regex_replace', '^', 'DNS:') | join(',') }}
      -keyout {{ portal_key }} -out {{ labyard_self_signed }}
    creates: "{{ labyard_self_signed }}"
  when: inventory_hostname == labyard_first_portal
  notify: Reload nginx

- name: Share the first portal's
  when: inventory_hostname != labyard_first_portal
  no_log: true
  block:
    - name: Read it
      ansible.builtin.slurp:
        src: "{{ item }}"
      loop: ["{{ portal_key }}", "{{ labyard_self_signed }}"]
      delegate_to: "{{ labyard_first_portal }}"
      register: portal_files

    - name: Write it
      ansible.builtin.copy:
        dest: "{{ item.item }}"
        content: "{{ item.content | b64decode }}"
        mode: "0600"
      loop: "{{ portal_files.results }}"
      notify: Reload nginx
