- name: Check the nodes' entries
  ansible.builtin.assert:
    that:
      - item.key is match('[A-Za-z0-9][A-Za-z0-9_-]*$')
      - item.value.keys() | difference(['config', 'file', 'take_data', 'folders', 'state']) | length == 0
      - item.value.state | default('present') in ['present', 'absent']
      - item.value.state | default('') == 'absent' or ('config' in item.value) != ('file' in item.value)
      - item.value.folders | default([]) | reject('match', '/') | list | length == 0
    fail_msg: >-
      weir_nodes.{{ item.key }}: a node has a name of letters, digits, - and _, and either config or file.
      It may have take_data, folders (a list of absolute paths) and state (present or absent)
    quiet: true
  loop: "{{ weir_nodes | dict2items }}"
  loop_control: {label: "{{ item.key }}"}

- name: Install the packages
  ansible.builtin.import_tasks: packages.yml

- name: Look up the operators
  ansible.builtin.getent: {database: passwd, key: "{{ item }}"}
  loop: "{{ weir_operators }}"

- name: Let the operators control the nodes
  ansible.builtin.user: {name: "{{ item }}", groups: weir, append: true}
  loop: "{{ weir_operators }}"

- name: Reserve huge pages
  ansible.builtin.copy:
    content: "vm.nr_hugepages = {{ weir_huge_pages | int }}\n"
    dest: /etc/sysctl.d/61-weir-huge-pages.conf
    mode: "0644"
  when: weir_huge_pages | int > 0
  register: weir_pages

- name: Reserve them now
  ansible.builtin.command: /lib/systemd/systemd-sysctl 61-weir-huge-pages.conf
  when: weir_pages is changed and weir_booted

- name: Set up or remove each node
  ansible.builtin.include_tasks: "{{ weir_node.value.state | default('present') }}.yml"
  loop: "{{ weir_nodes | dict2items }}"
  loop_control: {loop_var: weir_node, label: "{{ weir_node.key }}"}
