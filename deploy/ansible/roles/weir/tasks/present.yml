- name: Make the folders of {{ weir_node.key }}
  ansible.builtin.file: {path: "{{ item }}", state: directory, owner: weir, group: weir, mode: "0750"}
  loop: "{{ weir_node.value.folders | default([]) }}"

- name: Write the file of {{ weir_node.key }}
  ansible.builtin.copy:
    src: "{{ weir_node.value.file | default(omit) }}"
    content: "{{ weir_node.value.config | to_nice_yaml(indent=2, sort_keys=false) if 'config' in weir_node.value else omit }}"
    dest: "{{ weir_file }}"
    group: weir
    mode: "0640"
    # The copy is checked in /etc/weir, where its relative paths lead to the right files.
    validate: >-
      sh -c 'trap "rm -f $1" EXIT; cp "$0" "$1" && weir check "$1" --set name={{ weir_node.key }}'
      %s {{ weir_file }}.new
  register: weir_config

- name: Make the drop-in folder of {{ weir_node.key }}
  ansible.builtin.file: {path: "{{ weir_drop_ins }}", state: directory, mode: "0755"}

- name: Write the drop-in of {{ weir_node.key }}
  ansible.builtin.template: {src: drop-in.conf.j2, dest: "{{ weir_drop_ins }}/ansible.conf", mode: "0644"}
  register: weir_drop_in

- name: Enable and start {{ weir_node.key }}
  ansible.builtin.systemd:
    name: "{{ weir_unit }}"
    enabled: true
    daemon_reload: "{{ weir_booted and weir_drop_in is changed }}"
    state: "{{ 'started' if weir_booted else omit }}"
  register: weir_service

- name: Bring the change to the running {{ weir_node.key }}
  vars:
    restart: >-
      {{ weir_restart | bool and (weir_drop_in is changed or weir_from_files is changed or weir_from_apt is changed) }}
  ansible.builtin.systemd: {name: "{{ weir_unit }}", state: "{{ 'restarted' if restart | bool else 'reloaded' }}"}
  when:
    - weir_booted and weir_service.status.ActiveState | default('') == 'active'
    - restart | bool or weir_config is changed
