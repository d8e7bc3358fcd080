- name: Stop and disable {{ weir_node.key }}
  ansible.builtin.systemd:
    name: "{{ weir_unit }}"
    enabled: false
    state: "{{ 'stopped' if weir_booted else omit }}"

- name: Remove the files of {{ weir_node.key }}
  ansible.builtin.file: {path: "{{ item }}", state: absent}
  loop: ["{{ weir_file }}", "{{ weir_drop_ins }}/ansible.conf"]
